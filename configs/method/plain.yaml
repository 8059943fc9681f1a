# The parts that the named methods are composed of, all turned off but the first.
seek: true  # seek new states for as long as nearly all answers are ties, or the true reward of a baseline is flat
pretrain: false  # seek new states during the warm-up (PEBBLE)
reset_values: false  # then start the value head of an on-policy agent afresh (PrefPPO); critics always are
reset_updates: 0  # that an off-policy agent then makes before it plays on (PEBBLE)
warm_start: false  # instead, let the reward model begin as a copy of that reward, and reset nothing (RIME)
explore: 0.0  # share of the steps that is half random, for the teacher's eyes only
crop: 1.0  # train on random windows of at least this share of each fragment (SURF)
crops: 1  # such windows of each pair in a batch (QPA)
pseudo_labels: 0  # unlabelled pairs per labelled one, which the model labels itself (SURF)
confidence: 0.99  # that it needs to do so
bonus: 0.0  # times the ensemble's deviation, falling to zero over the run (RUNE)
filter: false  # in each epoch, leave out, or flip, the labels that the model finds unlikely (RIME)
bootstrap: false  # give each member its own resample, and adapt the weight decay on what it leaves out (Christiano)
recent_episodes: null  # cut fragments from this many of the latest episodes, in place of `window` (QPA)
recent_share: 0.0  # of each replay batch comes from the steps that fragments are cut from (QPA)
window_bytes: null  # shorten `window` to the observations that fit in this many bytes, so that a long one suits images too
