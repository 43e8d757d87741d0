"""This package does what every worker does, in any framework. It imports none."""
