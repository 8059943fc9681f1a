n_steps: 64
n_epochs: 8
learning_rate: 5.0e-4
policy_kwargs:
  log_std_init: -1.2
