"""This package expands a study into runs, checks that each is feasible, and has them made."""
