gamma: 0.95
n_epochs: 5
