defaults: [custom, _self_]

_target_: prefrl.agents.sb3.sac.FastSAC  # stable_baselines3.SAC, with a faster way to make the same update
train_freq: 4  # steps of each environment between updates
gradient_steps: -1  # updates each time; -1 is one per step played
buffer_size: 300_000
learning_starts: 1_000
batch_size: 256
learning_rate: 1.0e-3
gamma: 0.98
tau: 0.01
ent_coef: auto_0.1
policy_kwargs:
  net_arch: [128, 128]
  optimizer_kwargs: {fused: true}
