# Which of two clips is better, and whether by much or by a little.
defaults: [pairs, _self_]

_target_: prefrl.feedback.kinds.Strength
