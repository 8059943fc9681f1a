# The baseline: the agent learns from the environment's reward, and no labels are asked.
_target_: prefrl.rewards.true.TrueReward
clip: null  # to [-clip, clip]
gain: 1.0  # multiplies it after that, since agents learn large values slowly; reported returns stay as they are
