"""This package finds the hardware, starts a run's workers on it, and supervises them."""
