"""Each file here builds the Document that one command prints."""
