# @package _global_
# Any Gymnasium task, with the budgets of train.yaml.
defaults:
  - _self_
  - /preset: null

env:
  _target_: prefrl.envs.gym.GymTask
  id: null  # ID, or MODULE:ID to import the module that registers it
  factory: null  # instead of an id: the import path of a function that makes one environment
  num_envs: 8
  kwargs: {}  # for gymnasium.make or the factory, as in +env.kwargs.g=9.81
  wrappers: []  # import paths, or {_target_: PATH, NAME: VALUE}; innermost first
  action_repeat: 1  # steps of the environment for each of the agent's, with their rewards added; all other keys count the agent's
  horizon: null  # makes every episode this long, in place of the environment's own time limit
  on_end: absorb  # if it ends sooner: stay in the last state at no reward (absorb), or start again (reset)
  allow_variable_horizon: false
  short_steps: null  # in training, some environments start again after this many steps, which suits a robot that falls
  short_share: 0.75  # of the environments; at least one plays whole episodes, and only those are scored
  has_reward: true
  success: null  # a key of the infos; success_rate is the share of episodes in which it was ever true
  instructions: Which is better?  # what people and models are asked, unless teacher.instructions says otherwise
