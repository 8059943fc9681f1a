# A saved reward model. It stays as it is, and no labels are asked.
_target_: prefrl.rewards.saved.frozen
path: null  # the directory of `train` or `fit`
task_weight: 0.0  # the agent also gets so many times the task's own reward, with each of the two at a deviation of 1
