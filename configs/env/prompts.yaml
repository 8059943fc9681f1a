# Your own prompts, for a language model. Needs the `text` extra.
defaults:
  - _self_
  - override /preset@_global_.preset: text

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
instructions: Which reply is better?
