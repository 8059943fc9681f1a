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

steps: 1_024_000
labels: 3_000
warmup_steps: 10_000
round_steps: 2_048
window: 4_096
schedule:
  until: 0.9
  shape: constant
eval:
  episodes: 20
  steps: null
  deterministic: false  # the likeliest action can leave a game waiting for ever

# These were tuned on Pong, Breakout and Q*bert. A later entry wins, and a game's file adds to the entry of the same name.
tuned:
  agent=ppo env.subtract_background=true: &dark_policy
    agent.encoder:
      convs: [[32, 6, 4], [32, 4, 2]]
      units: 256  # narrower policies level off well short of a perfect game
      gain: 8.0  # with the background gone, a ball is a few dim pixels
      norm: true
      motion: 0.85
      blur: 1.0
    agent.policy_kwargs.net_arch: []
  agent=qlambda env.subtract_background=true: *dark_policy
  agent=dqn env.subtract_background=true: *dark_policy
  agent=ppo agent.init=null:
    agent.learning_rate: 7.0e-4
  agent=qlambda agent.init=null:
    agent.learning_starts: 8_000
  agent=ppo:
    agent.overlap: true
    agent.n_steps: 32
    agent.n_epochs: 4
    agent.gae_lambda: 0.9
    agent.anneal_entropy: true
  agent=qlambda:
    agent.train_freq: 32
    agent.buffer_size: 200_000
    agent.learning_rate: 5.0e-4
    agent.relabel_after: 0.25
    agent.trace_decay: 0.75
    agent.action_gap: 0.5
    agent.target_update_interval: 1_024
    agent.exploration_fraction: 0.06
    agent.exploration_final_eps: 0.01
    agent.persistence: 1
  agent=dqn:
    agent.learning_rate: 3.0e-4
    agent.target_update_interval: 4_000
  reward=cnn env.subtract_background=true:
    reward.network.encoder:
      convs: [[16, 6, 4], [16, 4, 2]]
      gain: 16.0
      motion: 0.9  # points come from events, and what stands still only costs labels
      blur: 0.6
    reward.updates_per_label: auto
    reward.output_penalty: 0.2
    reward.scale: 0.12
  reward=cnn learner=robust env.subtract_background=true:  # points are rare
    reward.priority: 0.95
    reward.output_penalty: 1.0
  reward=true:
    reward.clip: 1.0
