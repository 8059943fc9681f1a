defaults: [/preset/atari/cnn@_here_]
