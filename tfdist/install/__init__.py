"""This package finds, builds and tests optional libraries, without importing them."""
