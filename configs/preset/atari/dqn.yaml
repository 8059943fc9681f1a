# Untuned.
gradient_steps: 16
learning_rate: 3.0e-4
target_update_interval: 4_000
encoder:
  convs: [[32, 6, 4], [32, 4, 2]]
  units: 256
  gain: 8.0
  norm: true
policy_kwargs:
  net_arch: []
