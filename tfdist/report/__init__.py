"""This package presents results as tables, sentences, figures and an HTML page."""
