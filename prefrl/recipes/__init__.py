"""A recipe is one way to train. It reads typed settings, builds the parts, and hands them to a run.

`online`, `text` and `offline` train an agent, and `launch` runs them. `fit` trains a reward model alone.
"""
