"""This package holds run records, the folder that stores them, and the readers of tables."""
