defaults: [custom, _self_]

_target_: stable_baselines3.DQN
train_freq: 8  # steps of each environment between updates
gradient_steps: auto  # updates each time
buffer_size: auto
learning_starts: auto
batch_size: 128
learning_rate: 1.0e-3
gamma: 0.98
target_update_interval: 500
exploration_fraction: 0.3
exploration_initial_eps: auto
exploration_final_eps: 0.03
policy_kwargs:
  net_arch: [128, 128]
  optimizer_kwargs: {fused: true}
