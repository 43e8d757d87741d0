"""A user's package: it predicts a rating from words and a few numbers."""
