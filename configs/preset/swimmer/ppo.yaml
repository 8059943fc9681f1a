n_steps: 256
gamma: 0.999  # a good stroke pays only after hundreds of steps
gae_lambda: 0.98
n_epochs: 8
policy_kwargs:
  log_std_init: -0.5
