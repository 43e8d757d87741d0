"""This package holds what `import tfdist` offers. Like the commands, it only calls the library."""
