defaults: [oracle, _self_]

discount: 0.9
