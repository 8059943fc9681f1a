defaults: [/learner/classic/recall_custom@_here_]
