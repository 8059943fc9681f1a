format: prefrl-run
version: 5
overflow: error
bad_rows: error
split: null
columns:
  prompt: null
  first: null
  second: null
  winner: null
  first_wins: null
  second_wins: null
  tie: null
seed: 0
device: cpu
precision: float32
threads: 1
run_dir: qlambda_frames
reward:
  _target_: prefrl.rewards.trainer.Trainer
  network:
    _target_: prefrl.rewards.networks.Cnn
    inputs:
    - next_obs
    bound: 3.0
    encoder:
      convs:
      - - 2
        - 4
        - 4
      units: 4
      gain: 16.0
      motion: 0.9
      blur: 0.6
      smallest: 12
    hidden:
    - 8
  loss:
    _target_: prefrl.feedback.losses.BradleyTerry
  members: 2
  learning_rate: 0.002
  weight_decay: 0.01
  batch_pairs: 16
  micro_batch_steps: 4096
  updates_per_label: 0.3
  teacher_error: 0.0
  output_penalty: 0.2
  discount: 1.0
  scale: 0.12
  basis: false
  standardise: false
  priority: 0.0
  task_weight: 0.0
feedback:
  _target_: prefrl.feedback.kinds.Pairs
  clips: 2
  keep: false
steps: 256
labels: 12
labels_from: null
queries_from: null
demos: null
demo:
  share: 0.25
  preferred: 0
  clone_updates: 1000
fragment_length: 4
warmup_steps: 10000
round_steps: 2048
window: 64
max_pending: 128
wait_seconds: 30.0
schedule:
  initial: 0.15
  until: 0.55
  shape: constant
dataset:
  max_pairs: 5000
  max_bytes: 500000000
eval:
  episodes: 1
  steps: null
  deterministic: false
  max_steps: 20
  every: null
callbacks: []
progress: false
checkpoint:
  seconds: 0.0
  keep: 1
  grace_seconds: 5.0
wandb:
  project: null
  entity: null
  mode: null
env:
  _target_: prefrl.envs.atari.AtariTask
  num_envs: 2
  kwargs: {}
  wrappers: []
  has_reward: true
  instructions: The agent is the green paddle on the right. Prefer the clip in which
    it wins a point or returns the ball, and not one in which it misses.
  horizon: null
  on_end: reset
  success: null
  game: pong
  size: 16
  stack: 4
  subtract_background: true
  life_penalty: 0.0
  mask_score: true
agent:
  _target_: prefrl.agents.sb3.q_lambda.QLambda
  anneal: true
  overlap: false
  init: null
  init_statistics: null
  anchor: 0.1
  standardise: true
  memory: 1
  relabel_after: 0.25
  persistence: 1
  encoder:
    convs:
    - - 2
      - 4
      - 4
    units: 4
    gain: 8.0
    motion: 0.85
    blur: 1.0
    smallest: 12
    norm: true
  policy_kwargs:
    net_arch:
    - 8
    optimizer_kwargs:
      fused: true
  batch_size: 16
  buffer_size: 100
  learning_starts: 32
  train_freq: 4
  gradient_steps: 1
  learning_rate: 0.0005
  gamma: 0.99
  trace_decay: 0.75
  action_gap: 0.5
  target_update_interval: 1024
  exploration_fraction: 0.06
  exploration_initial_eps: 1.0
  exploration_final_eps: 0.01
teacher:
  _target_: prefrl.teachers.simulated.Simulated
  noise: 0.0
  beta: null
  mistake: 0.0
  discount: 1.0
  skip: null
  equal: 0.0
queries:
  _target_: prefrl.queries.selectors.Auto
  oversample: 10
method:
  crop: 1.0
  crops: 1
  filter: false
  bootstrap: false
  pretrain: false
  seek: true
  warm_start: false
  reset_values: false
  reset_updates: 0
  explore: 0.0
  bonus: 0.0
  pseudo_labels: 0
  confidence: 0.99
  recent_episodes: null
  recent_share: 0.0
  window_bytes: null
rollouts: {}
origin:
  choices:
    method: plain
    env: pong
    rollouts: local
    queries: auto
    feedback: pairs
    teacher: oracle
    learner: classic
    reward: cnn
    agent: qlambda
  inputs: {}
  objects: []
  working_dir: ..
  id: c2f44b98467c403ea9fe9762dfcb3bf7
  typed:
  - agent
  - agent.batch_size
  - agent.buffer_size
  - agent.encoder.convs
  - agent.encoder.units
  - agent.gradient_steps
  - agent.learning_starts
  - agent.policy_kwargs.net_arch
  - agent.train_freq
  - checkpoint.keep
  - checkpoint.seconds
  - device
  - env
  - env.num_envs
  - env.size
  - eval.episodes
  - eval.max_steps
  - fragment_length
  - labels
  - learner
  - precision
  - progress
  - reward.members
  - reward.network.encoder.convs
  - reward.network.encoder.units
  - reward.network.hidden
  - reward.updates_per_label
  - run_dir
  - steps
  - threads
  - window
