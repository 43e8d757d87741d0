"""This package holds what runs on each node, and how a launcher talks to it."""
