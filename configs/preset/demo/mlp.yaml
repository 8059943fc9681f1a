network:
  inputs: [next_obs]
  hidden: [32]
updates_per_label: 10.0
learning_rate: 5.0e-3
weight_decay: 1.0
