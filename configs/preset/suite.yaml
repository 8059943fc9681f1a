# @package _global_
# For DeepMind Control and Meta-World. Tuned on walker-walk.
defaults:
  - _self_
  - override /agent: sac
  - override /queries: auto

steps: 240_000
warmup_steps: 8_000
round_steps: 4_000
window: 16_000
schedule:
  initial: 0.1
  until: 0.9  # once the labels end, the agent soon finds play that the model has not seen
eval:
  episodes: 16

tuned:
  agent=sac:
    agent.gradient_steps: 32
    agent.batch_size: 128
    agent.n_steps: 3
    agent.policy_kwargs.activation_fn: prefrl.agents.sb3.layers.NormedReLU
  reward=mlp:
    reward.network.inputs: [next_obs]  # these tasks mostly reward states, and each idle input costs labels
