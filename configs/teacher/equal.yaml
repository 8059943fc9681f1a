defaults: [oracle, _self_]

equal: 0.1
