"""This package recommends what to rent, given a training, prices and limits."""
