defaults: [/preset/suite/mlp@_here_]
