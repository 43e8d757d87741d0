"""This package runs a study through a scheduler's queue, as one job for each point."""
