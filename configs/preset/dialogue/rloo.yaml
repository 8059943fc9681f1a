learning_rate: 3.0e-4  # much more, and every reply becomes "Why?"
kl_penalty: 0.2
