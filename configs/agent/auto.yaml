# The task decides between sac, qlambda and ppo. It is PPO if you set a key that only PPO has or that means
# something else to the others, such as n_epochs or n_steps.
defaults: [ppo, _self_]
