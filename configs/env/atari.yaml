# @package _global_
# Any game.
defaults:
  - _self_
  - override /reward: cnn

env:
  _target_: prefrl.envs.atari.AtariTask
  game: null
  size: 42  # frames are grey and square
  stack: 4
  subtract_background: true  # show the distance from the game's median frame
  mask_score: true  # black out the digits, from which the reward model could read the true reward
  life_penalty: 0.0  # points that a lost life costs in the true reward of training; reported scores leave it out
  num_envs: 32
  kwargs: {}  # for ale_py's AtariVectorEnv, as in +env.kwargs.repeat_action_probability=0.25; its frameskip repeats actions
  wrappers: []  # Gymnasium vector wrappers
  horizon: null  # null is one endless episode, game after game
  on_end: reset  # with a horizon, absorb freezes the screen once the first game is over
  has_reward: true
  success: null  # a key that one of the wrappers adds to the infos, as in env/gym.yaml
  instructions: In which clip does the player do better?

labels: 3_000
eval:
  episodes: 20
  deterministic: false  # the likeliest action can leave a game waiting for ever
