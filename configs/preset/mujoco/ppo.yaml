n_steps: 64
learning_rate: 1.0e-3
gamma: 0.95
gae_lambda: 0.9
n_epochs: 8
policy_kwargs:
  log_std_init: -0.7
