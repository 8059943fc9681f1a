# @package _global_
defaults: [prompts, _self_]

env:
  _target_: prefrl.text.tasks.Dialogue
  name: dialogue
  turns: 3
  reply_tokens: 20
  num_envs: 4
  instructions: In which conversation do more of the replies ask a question?

steps: 30_000
labels: 400
warmup_steps: 6_000
schedule:
  initial: 0.3
eval:
  episodes: 100

tuned:
  agent=rloo:
    agent.learning_rate: 3.0e-4  # much more, and every reply becomes "Why?"
    agent.kl_penalty: 0.2
    agent.kl_target: 10.0  # three questions take about so many nats; at 5, two turns in three ask one
