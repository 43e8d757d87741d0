"""This package holds every declaration, and imports none of the code that acts on them."""
