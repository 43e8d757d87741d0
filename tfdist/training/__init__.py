"""This package holds the training loops, which run inside workers."""
