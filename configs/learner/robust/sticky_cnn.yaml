defaults: [/learner/robust/atari_cnn@_here_]
