# The task decides between sac, qlambda and ppo. It is PPO if you set a key that not all of them have, such as n_steps.
defaults: [ppo, _self_]
