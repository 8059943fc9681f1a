"""Runs as one HTML file, and as figures and a table for papers."""
