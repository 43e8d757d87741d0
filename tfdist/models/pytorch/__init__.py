"""Build the registered models as native PyTorch modules, with the weights of the Keras ones."""
