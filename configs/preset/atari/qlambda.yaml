# Tuned on Pong with sticky actions.
train_freq: 32
gradient_steps: 32
buffer_size: 200_000
learning_starts: 8_000
learning_rate: 5.0e-4
gamma: 0.99
trace_decay: 0.75
action_gap: 0.5
target_update_interval: 1_024
exploration_fraction: 0.06
exploration_final_eps: 0.01
encoder:
  convs: [[32, 6, 4], [32, 4, 2]]
  units: 256
  gain: 8.0
  norm: true
  motion: 0.85
  blur: 1.0
policy_kwargs:
  net_arch: []
