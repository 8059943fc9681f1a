defaults: [oracle, _self_]

mistake: 0.1
