# A control: every step has the reward 1, and no labels are asked. Offline agents often do well on it.
_target_: prefrl.rewards.true.ConstantReward
