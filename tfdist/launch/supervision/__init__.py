"""This package makes one attempt at a run: it starts the workers, watches, and explains failures."""
