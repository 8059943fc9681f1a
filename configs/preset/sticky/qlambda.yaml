defaults: [/preset/atari/qlambda@_here_]
