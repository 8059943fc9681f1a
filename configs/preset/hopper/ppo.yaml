n_steps: 64
gamma: 0.995  # with less, diving forwards is worth more than standing
n_epochs: 8
learning_rate: 5.0e-4
use_sde: true
sde_sample_freq: 4
policy_kwargs:
  log_std_init: -2.0
