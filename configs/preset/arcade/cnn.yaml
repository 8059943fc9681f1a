defaults: [/preset/atari/cnn@_here_, _self_]

batch_pairs: 8
updates_per_label: 1.5
