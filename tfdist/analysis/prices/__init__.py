"""This package holds list prices and the user's prices, and works out what a run bills per hour."""
