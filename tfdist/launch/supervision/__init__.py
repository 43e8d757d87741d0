"""This package starts the workers of one attempt at a run, watches them, and explains a failure."""
