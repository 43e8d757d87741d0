"""Make Keras's own `fit` train correctly under every strategy."""
