gamma: 0.97
gae_lambda: 0.9
learning_rate: 2.0e-3
ent_coef: 0.02  # keeps it swinging until the reward is right
policy_kwargs:
  activation_fn: torch.nn.ReLU
