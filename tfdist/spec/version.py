"""This is the release number, which the build and every record read."""

__version__ = "0.1.0"
