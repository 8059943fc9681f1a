"""Rates policies by a teacher's blind answers, and advises on a run. `recipes/judge.py` joins these parts."""
