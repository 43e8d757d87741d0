"""Each module of this package builds the Document that one command prints."""
