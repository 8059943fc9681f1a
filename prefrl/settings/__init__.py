"""Finds, composes and checks configs, without importing torch."""
