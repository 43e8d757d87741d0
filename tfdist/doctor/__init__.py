"""This package checks that machines and clusters are fit for a study."""
