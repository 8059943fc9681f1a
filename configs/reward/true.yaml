# The baseline: the agent learns from the environment's reward, and no labels are asked.
_target_: prefrl.rewards.true.TrueReward
clip: null  # to [-clip, clip]
# Agents learn large values slowly, so these two bring it near zero, as a learned reward is. Reported returns stay as they are.
centre: 0.0  # is subtracted after the clip; keep it at 0 where the play decides how long an episode lasts
gain: auto  # multiplies what is left
