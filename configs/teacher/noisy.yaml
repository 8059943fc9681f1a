defaults: [oracle, _self_]

noise: 0.32  # where the returns are normal, a tenth of the random pairs is then wrong
