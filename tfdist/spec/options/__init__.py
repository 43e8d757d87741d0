"""This package declares the options of a run, in a file for each subject. RunSpec joins them."""
