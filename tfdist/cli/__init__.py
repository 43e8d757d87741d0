"""This package holds the click commands, which parse, call the library and print."""
