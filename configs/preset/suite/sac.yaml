gradient_steps: 32
batch_size: 128
n_steps: 3
policy_kwargs:
  activation_fn: prefrl.agents.sb3.layers.NormedReLU
