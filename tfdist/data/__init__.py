"""This package prepares datasets, orders their examples and augments them."""
