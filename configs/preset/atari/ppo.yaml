n_steps: 64
n_epochs: 3
gae_lambda: 0.9
ent_coef: 0.01
encoder:
  convs: [[16, 6, 4], [32, 4, 2]]
  gain: 8.0  # with the background gone, the ball is a few dim pixels
policy_kwargs:
  net_arch: []
