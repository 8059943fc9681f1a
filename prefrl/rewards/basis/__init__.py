"""A Bayesian reward that is linear in basis functions, and so learns from far fewer labels than a network.

`functions` defines the basis, `inference` approximates the posterior of its weights, `search` finds out which inputs
matter, and `model` puts them beside a network. One family, the `peaks`, is not fixed: `peak_search` moves it before
each fit. `docs/reward-learning.md` describes the method.
"""
