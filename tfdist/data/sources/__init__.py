"""This package finds and reads datasets in the formats that they come in."""
