n_epochs: 4
batch_size: 512
learning_rate: 2.5e-4
gamma: 0.99
clip_range: 0.1
ent_coef: 0.01
encoder:
  convs: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
  units: 512
policy_kwargs:
  net_arch: []
