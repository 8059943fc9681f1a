defaults: [/preset/atari/qlambda@_here_, _self_]

gamma: 0.98
trace_decay: 0.65
encoder:
  convs: [[32, 6, 4], [64, 4, 2]]
policy_kwargs:
  net_arch: [256]
