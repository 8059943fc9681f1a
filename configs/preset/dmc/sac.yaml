defaults: [/preset/suite/sac@_here_, _self_]

buffer_size: 100_000
policy_kwargs:
  n_critics: 1  # as in SimBa (Lee et al. 2025): with normalised layers, the lesser of two only slows learning
