"""This package puts every distribution strategy behind one protocol, and builds one by name."""
