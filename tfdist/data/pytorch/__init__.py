"""Feed PyTorch the examples and the augmentation that TensorFlow gets at each step."""
