"""Atari and Gymnasium tasks as batches, with their spaces in one form and pictures of their steps."""
