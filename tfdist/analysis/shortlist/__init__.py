"""This package estimates a training on GPUs that it never ran on. Nothing here feeds advice."""
