# Which of two clips is better. docs/feedback.md compares the kinds of answer.
_target_: prefrl.feedback.kinds.Pairs
clips: 2
keep: false  # each pair begins with the clip that ended the one before, so only one of its clips is new
