defaults: [/preset/atari/ppo@_here_, _self_]

n_epochs: 8
learning_rate: 1.0e-3
gamma: 0.99
ent_coef: 0.02
policy_kwargs:
  net_arch: [128]
  activation_fn: torch.nn.ReLU
