defaults: [/preset/suite/sac@_here_]
