n_steps: 64
gamma: 0.995  # with less, diving forwards is worth more than standing
n_epochs: 8
policy_kwargs:
  log_std_init: -0.7
