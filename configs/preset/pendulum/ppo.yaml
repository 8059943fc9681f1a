gamma: 0.95
learning_rate: 2.0e-3
policy_kwargs:
  activation_fn: torch.nn.ReLU
