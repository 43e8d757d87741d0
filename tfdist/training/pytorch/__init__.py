"""Train a PyTorch module. Nothing here imports TensorFlow, which need not be installed."""
