# The other simulated teachers are settings of this one. Below, m is the mean true return of
# recent episodes, scaled to the fragment's length.
_target_: prefrl.teachers.simulated.Simulated
beta: null  # samples from Bradley-Terry at this inverse temperature; null prefers the higher return
noise: 0.0  # the error with which it sees each return, as a share of the deviation of the last 100
mistake: 0.0  # the probability of flipping a pair; twice as many rankings or ratings are random
discount: 1.0  # step t of H weighs discount^(H-1-t)
skip: null  # declines if neither return exceeds skip * m; where m is negative, (2 - skip) * m
equal: 0.0  # ties if the returns differ by under equal * |m|
