"""Rollouts on Ray. Needs the `ray` extra."""
