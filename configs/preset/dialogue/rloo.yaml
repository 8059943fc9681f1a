learning_rate: 5.0e-4
kl_penalty: 0.05
kl_target: 9.0  # over three replies
