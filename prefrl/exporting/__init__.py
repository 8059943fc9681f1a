"""Agents and reward models as files that need no prefrl."""
