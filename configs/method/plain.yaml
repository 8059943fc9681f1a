# The parts that the named methods are composed of, all turned off.
pretrain: false  # seek new states during the warm-up (PEBBLE)
explore: 0.0  # share of the steps that is half random, for the teacher's eyes only
crop: 1.0  # train on random windows of at least this share of each fragment (SURF)
pseudo_labels: 0  # unlabelled pairs per labelled one, which the model labels itself (SURF)
confidence: 0.99  # that it needs to do so
bonus: 0.0  # times the ensemble's deviation, falling to zero over the run (RUNE)
filter: false  # leave out, or flip, the labels that the model finds unlikely (RIME)
