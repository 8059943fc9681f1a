defaults: [/preset/atari/dqn@_here_]
