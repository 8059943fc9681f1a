# The baseline: the agent learns from the environment's reward, and no labels are asked.
_target_: prefrl.rewards.true.TrueReward
clip: null  # to [-clip, clip]
