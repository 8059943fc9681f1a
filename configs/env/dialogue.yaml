defaults:
  - prompts
  - _self_
  - override /preset@_global_.preset: dialogue

_target_: prefrl.text.tasks.Dialogue
name: dialogue
turns: 3
reply_tokens: 20
num_envs: 4
instructions: In which conversation do more of the replies ask a question?
