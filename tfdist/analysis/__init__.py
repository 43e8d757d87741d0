"""This package derives statistics, scaling, cost, diagnoses and advice from run records."""
