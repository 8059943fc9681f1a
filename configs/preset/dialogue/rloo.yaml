learning_rate: 3.0e-4  # much more, and every reply becomes "Why?"
kl_penalty: 0.2
kl_target: 10.0  # three questions take about so many nats; at 5, two turns in three ask one
