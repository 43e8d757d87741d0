"""This package speaks to Slurm: its commands, partitions, batch scripts and allocations."""
