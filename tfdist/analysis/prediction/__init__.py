"""This package predicts speed, time and cost at device counts that were not measured."""
