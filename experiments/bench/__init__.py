"""A bench for reward learners on recorded play: python -m experiments.bench."""
