defaults: [mlp, _self_]

network:
  _target_: prefrl.rewards.networks.Cnn
  inputs: [next_obs]
  hidden: []
  bound: 3.0
members: 1
basis: false
batch_pairs: 16
updates_per_label: 1.0
