defaults: [oracle, _self_]

skip: 0.1
