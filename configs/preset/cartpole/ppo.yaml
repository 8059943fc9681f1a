n_steps: 500
batch_size: 250
gamma: 0.99
gae_lambda: 0.9
clip_range: 0.4
learning_rate: 2.0e-3
ent_coef: 0.005
