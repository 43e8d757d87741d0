"""Run and measure a program of the user's that trains with Keras's `fit`."""
