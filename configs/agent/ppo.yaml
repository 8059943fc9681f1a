defaults: [custom, _self_]

_target_: stable_baselines3.PPO
anneal: true
anneal_entropy: false  # lower ent_coef linearly to zero over the run
memory: auto
n_steps: auto  # per environment and rollout
batch_size: auto
n_epochs: 10
learning_rate: auto
gamma: 0.98
gae_lambda: 0.95
clip_range: 0.2
ent_coef: auto
vf_coef: 0.5
max_grad_norm: 0.5
policy_kwargs:
  net_arch: [64, 64]
  optimizer_kwargs: {eps: 1.0e-5, fused: true}
