batch_size: 128
learning_rate: 3.0e-3
gradient_steps: 16
policy_kwargs:
  net_arch: [64, 64]
