"""A Bayesian reward that is linear in fixed basis functions, and so learns from far fewer labels than a network.

`functions` defines the basis, `inference` approximates the posterior of its weights, `search` finds out
which inputs matter, and `model` puts them beside a network. `docs/reward-learning.md` describes the method.
"""
