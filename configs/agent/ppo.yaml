defaults: [custom, _self_]

_target_: stable_baselines3.PPO
anneal: true
anneal_entropy: false  # lower ent_coef linearly to zero over the run
overlap: false  # play the next rollout during the update, one update behind; for Discrete actions
n_steps: 128  # per environment and rollout
batch_size: 256
n_epochs: 10
learning_rate: 1.0e-3
gamma: 0.98
gae_lambda: 0.95
clip_range: 0.2
ent_coef: 0.0
vf_coef: 0.5
max_grad_norm: 0.5
policy_kwargs:
  net_arch: [64, 64]
  optimizer_kwargs: {eps: 1.0e-5, fused: true}
