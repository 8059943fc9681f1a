n_steps: 256
gamma: 0.9995  # a good stroke pays only after hundreds of steps
gae_lambda: 0.98
n_epochs: 8
learning_rate: 5.0e-4
use_sde: true  # noise that is drawn anew at each step never finds a slow stroke
sde_sample_freq: 32
policy_kwargs:
  log_std_init: -1.5
