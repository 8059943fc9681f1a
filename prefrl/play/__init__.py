"""Who plays, what is kept of the play, and what it is worth. `agent.py` joins them to a learner."""
