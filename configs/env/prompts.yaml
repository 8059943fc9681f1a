# @package _global_
# Your own prompts, for a language model. Needs the `text` extra. Tuned on sentiment.
defaults:
  - _self_
  - override /agent: rloo
  - override /reward: tokens
  - override /learner: classic
  - override /queries: uniform

env:
  _target_: prefrl.text.tasks.TextTask
  name: prompts
  model: distilbert/distilgpt2  # a causal language model: a name on the Hugging Face hub, or a folder
  kwargs: {}  # for from_pretrained, as in +env.kwargs.revision=main
  prompts: null  # a file: .txt with one on each line, or JSONL, JSON or CSV; a fifth is held out
  reply_tokens: 24  # at most
  score: null  # for simulated teachers: the import path of a function from a list of messages to a number
  reward_model: null  # or, in place of that, a sequence classifier with one output: a hub name or a folder
  num_envs: 8  # prompts per update
  wrappers: []  # applied to the task
  has_reward: true
  instructions: Judge how good the reply is.

steps: 36_000  # a step is a token of a conversation, the prompt's included
labels: 1_000
warmup_steps: 12_000
window: 6_000
schedule:
  initial: 0.4
eval:
  episodes: 300
  deterministic: false
checkpoint:
  keep: 1

tuned:
  agent=rloo:
    agent.learning_rate: 1.5e-4  # a run has only some forty updates
    agent.kl_target: 7.0
  reward=tokens:
    reward.network.readout: mean  # on a frozen model it learns from fewer labels
