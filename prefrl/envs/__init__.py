"""Atari and Gymnasium tasks as vector environments, and the fixed-horizon guard."""
