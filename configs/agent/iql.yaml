# Implicit Q-learning, for `prefrl offline`. Needs the `offline` extra.
defaults: [bc, _self_]

_target_: prefrl.agents.offline.iql.Iql
gamma: 0.98
tau: 0.02  # the rate at which the target critics follow
expectile: 0.7  # of the critics' values that counts as a state's value
temperature: 3.0  # how strongly the policy favours the actions with a high advantage; 0 is behaviour cloning
reward_scale: 1.0  # the deviation that the episodes' rewards are scaled to
step_bonus: 0.0  # added to each scaled reward, for labels that show no ending: above 0 if ending is a failure, below if it is a success
