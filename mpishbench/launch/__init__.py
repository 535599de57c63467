"""Checks a grid against the registries, and runs it: in worker processes here, or on Slurm."""
