n_steps: 64
gamma: 0.99
n_epochs: 8
policy_kwargs:
  log_std_init: -0.7
