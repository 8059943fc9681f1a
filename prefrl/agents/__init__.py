"""stable-baselines3 algorithms in the role of the agent."""
