# The order of several clips, with ties.
_target_: prefrl.feedback.kinds.Ranking
clips: 4  # from 2 to 8
