defaults: [/preset/atari/ppo@_here_, _self_]

ent_coef: 0.015
