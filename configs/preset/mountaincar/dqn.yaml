learning_rate: 3.0e-3
exploration_fraction: 0.15
