"""This package builds Keras models, runs them on tuned CPU kernels and counts their layers."""
