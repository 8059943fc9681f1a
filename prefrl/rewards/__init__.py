"""Reward networks, their ensemble, and its training."""
