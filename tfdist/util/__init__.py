"""This package holds plumbing that knows nothing of training, such as errors and files."""
