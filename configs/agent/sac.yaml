defaults: [custom, _self_]

_target_: prefrl.agents.sb3.sac.FastSAC  # stable_baselines3.SAC, faster, and with centred critics
train_freq: 4  # steps of each environment between updates
gradient_steps: -1  # updates each time; -1 is one per step played
buffer_size: 300_000
relabel_after: 0.1  # the share of the replay buffer that must be new before a new reward model scores all of it again
persistence: 32  # the noise on the actions lasts from one step, in the first environment, to about so many in the last
learning_starts: 1_000
batch_size: 128
learning_rate: 2.0e-3
gamma: 0.98
tau: 0.02
ent_coef: auto_0.1
policy_kwargs:
  net_arch: [128, 128]
  activation_fn: prefrl.agents.sb3.layers.NormedReLU
  optimizer_kwargs: {fused: true}
