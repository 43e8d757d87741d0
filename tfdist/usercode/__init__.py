"""This package finds the user's code, keeps a copy of it and calls it."""
