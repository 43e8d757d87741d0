"""Each file here declares one training loop."""
