"""This package reads what was measured elsewhere: tables, and the logs of other benchmarks."""
