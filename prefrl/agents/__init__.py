"""The agents: stable-baselines3's algorithms, a user's own, and the parts that methods wrap around them."""
