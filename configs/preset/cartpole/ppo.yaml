gae_lambda: 0.9
