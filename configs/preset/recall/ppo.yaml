memory: 5
gamma: 0.8
n_epochs: 4
learning_rate: 2.0e-3
