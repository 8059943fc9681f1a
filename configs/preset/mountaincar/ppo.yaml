n_steps: 64
batch_size: 128
n_epochs: 4
learning_rate: 2.0e-3
gamma: 0.99
policy_kwargs:
  activation_fn: torch.nn.ReLU
