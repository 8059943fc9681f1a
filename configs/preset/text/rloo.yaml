learning_rate: 1.5e-4  # a run has only some forty updates
kl_target: 7.0
