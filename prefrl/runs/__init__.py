"""A run: its directory, metrics, display and evaluation."""
