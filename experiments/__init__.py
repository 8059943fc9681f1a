"""Benchmarks and learning runs. Run them from the repository's root: python -m experiments.NAME."""
