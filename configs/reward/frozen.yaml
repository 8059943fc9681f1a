# A saved reward model. It stays as it is, and no labels are asked.
_target_: prefrl.rewards.saved.frozen
path: null  # the directory of `train` or `fit`
