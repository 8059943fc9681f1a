defaults: [/preset/atari/true@_here_]
