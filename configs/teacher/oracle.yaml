# The other simulated teachers are settings of this one. Below, m is the mean true return of
# recent episodes, scaled to the fragment's length.
_target_: prefrl.teachers.simulated.Simulated
beta: null  # samples from Bradley-Terry at this inverse temperature; null prefers the higher return
mistake: 0.0  # the probability of flipping an answer
discount: 1.0  # step t of H weighs discount^(H-1-t)
skip: null  # declines if neither return exceeds skip * m; where m is negative, (2 - skip) * m
equal: 0.0  # ties if the returns differ by under equal * |m|
