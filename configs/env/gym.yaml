# @package _global_
# Any Gymnasium task.

env:
  _target_: prefrl.envs.gym.gym_task
  id: null  # ID, or MODULE:ID to import the module that registers it
  factory: null  # instead of an id: the import path of a function that makes one environment, or a batch
  num_envs: 16
  workers: null  # processes that step the environments; 0 is this process, and null starts them for a slow task where they are known to change nothing
  kwargs: {}  # for gymnasium.make or the factory, as in +env.kwargs.g=9.81
  wrappers: []  # import paths, or {_target_: PATH, NAME: VALUE}; innermost first
  action_repeat: 1  # steps of the environment for each of the agent's, with their rewards added; all other keys count the agent's
  action_limit: null  # gives Box actions this bound wherever they have none
  find_images: true  # pictures of floats, and stacks of colour frames, count as images
  horizon: null  # the time limit in training, in place of the environment's own
  on_end: absorb  # if the episode terminates sooner: it ends (absorb), or the task starts again within it (reset)
  short_steps: null  # in training, some environments start again after this many steps, which suits a robot that falls
  short_share: 0.75  # of the environments; at least one plays whole episodes, and only those are scored
  has_reward: true
  success: null  # a key of the infos; success_rate is the share of episodes in which it was ever true
  names: null  # of the numbers of an observation, and then perhaps of an action, for `prefrl diagnose` and the report
  instructions: Judge how well the agent does.  # what people and models are told, unless teacher.instructions is set
