"""The options of a run, a file for each subject. RunSpec joins them."""
