# Labels are asked and stored, but no reward is learned. It is for an agent of your own that learns from the comparisons.
_target_: prefrl.rewards.true.NoReward
