"""The algorithms of stable-baselines3 in the role of the agent. Only `internals` touches their private names."""
