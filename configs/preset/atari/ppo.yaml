overlap: true
n_steps: 32
n_epochs: 4
learning_rate: 7.0e-4
gae_lambda: 0.9
ent_coef: 0.03  # with less, some seeds settle on a risky stroke
anneal_entropy: true
encoder:
  convs: [[32, 6, 4], [32, 4, 2]]
  units: 256  # narrower policies level off well short of a perfect game
  gain: 8.0  # with the background gone, the ball is a few dim pixels
  norm: true
  motion: 0.85
  blur: 1.0
policy_kwargs:
  net_arch: []
