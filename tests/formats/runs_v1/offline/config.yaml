format: prefrl-run
version: 1
overflow: error
bad_rows: error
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
run_dir: offline
reward:
  _target_: prefrl.rewards.trainer.Trainer
  network:
    _target_: prefrl.rewards.networks.Mlp
    inputs:
    - obs
    - action
    - next_obs
    bound: null
    encoder:
      convs:
      - - 16
        - 4
        - 2
      - - 16
        - 4
        - 2
      - - 16
        - 3
        - 2
      units: 32
      gain: 1.0
      norm: false
      motion: 0.0
      blur: 0.0
    hidden:
    - 4
  loss:
    _target_: prefrl.losses.RaoKupper
  members: 1
  learning_rate: 0.002
  weight_decay: 0.01
  batch_pairs: 32
  micro_batch_steps: 4096
  updates_per_label: 2.0
  teacher_error: null
  output_penalty: 0.0
  discount: 1.0
  scale: 0.2
  basis: true
  standardise: true
  priority: 0.0
method:
  pretrain: false
  explore: 0.0
  crop: 1.0
  pseudo_labels: 0
  confidence: 0.99
  bonus: 0.0
  filter: false
  filter_each_epoch: false
  warm_start: false
  reset_values: false
  reset_updates: 0
  bootstrap: false
  crops: 1
  recent_episodes: null
  recent_share: 0.0
  window_bytes: null
steps: 16
labels: 12
labels_from: null
queries_from: null
demos: null
demo:
  share: 0.25
  preferred: 0
  clone_updates: 1000
fragment_length: 4
warmup_steps: 0
round_steps: 4
window: 100000
max_pending: 128
wait_seconds: 30
schedule:
  initial: 1.0
  until: 0.5
  shape: constant
dataset:
  max_pairs: 100000
  max_bytes: 500000000
eval:
  episodes: 1
  deterministic: true
  max_steps: 30000
  every: null
callbacks: []
progress: false
checkpoint:
  seconds: 60
  keep: 1
  grace_seconds: 5
wandb:
  project: null
  entity: null
  mode: null
env:
  _target_: prefrl.envs.gym.GymTask
  num_envs: 8
  kwargs: {}
  wrappers: []
  has_reward: true
  instructions: Prefer the clip in which the pendulum is nearer to standing upright
    and still.
  horizon: null
  on_end: absorb
  allow_variable_horizon: false
  success: null
  id: Pendulum-v1
  factory: null
  action_repeat: 1
  short_steps: null
  short_share: 0.75
agent:
  _target_: prefrl.agents.offline.iql.Iql
  hidden:
  - 4
  encoder:
    convs:
    - - 16
      - 4
      - 2
    - - 32
      - 4
      - 2
    - - 32
      - 3
      - 2
    units: 128
    gain: 1.0
    norm: false
    motion: 0.0
    blur: 0.0
  batch_size: 8
  learning_rate: 0.001
  memory_bytes: 256000000
  gamma: 0.98
  tau: 0.02
  expectile: 0.7
  temperature: 3.0
  reward_scale: 1.0
  step_bonus: 0.0
teacher:
  _target_: prefrl.teachers.simulated.Simulated
  beta: null
  mistake: 0.0
  discount: 1.0
  skip: null
  equal: 0.0
queries:
  _target_: prefrl.queries.selectors.Auto
  oversample: 10
rollouts:
  workers: null
  consumers: 1
  address: null
  timeout: 600
episodes: steps.npz
data: null
origin:
  choices:
    env: pendulum
    method: plain
    preset: pendulum
    rollouts: local
    queries: auto
    teacher: oracle
    learner: robust
    reward: mlp
    agent: iql
  inputs:
    episodes: ca5de4efc3964d43838ed450ff2339c7fe98517a62a2563ca8fc44cc4c88d3a5
  objects: []
  working_dir: ..
  id: e63cfae341434297a23ea3b2c25ee181
