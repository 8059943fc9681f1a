# The baseline: the agent learns from the environment's reward, and no labels are asked.
_target_: prefrl.rewards.true.TrueReward
clip: null  # to [-clip, clip]
# Agents learn large values slowly, so the reward is brought near zero, as a learned one is. Reported returns stay as they are.
centre: 0.0  # is subtracted after the clip; keep it at 0 where the play decides how long an episode lasts
gain: null  # multiplies what is left; null follows the play of a control task, as the scale of a learned reward does
