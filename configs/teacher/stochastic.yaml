defaults: [oracle, _self_]

beta: 1.0
