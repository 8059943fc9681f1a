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
run_dir: qpa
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
    _target_: prefrl.losses.BradleyTerry
  members: 1
  learning_rate: 0.002
  weight_decay: 0.01
  batch_pairs: 32
  micro_batch_steps: 4096
  updates_per_label: 2.0
  teacher_error: 0.0
  output_penalty: 0.0
  discount: 1.0
  scale: 0.2
  basis: false
  standardise: false
  priority: 0.0
method:
  pretrain: true
  explore: 0.0
  crop: 0.7
  pseudo_labels: 0
  confidence: 0.99
  bonus: 0.0
  filter: false
  filter_each_epoch: false
  warm_start: false
  reset_values: true
  reset_updates: 100
  bootstrap: false
  crops: 20
  recent_episodes: 10
  recent_share: 0.5
  window_bytes: 100000000
steps: 192
labels: 12
labels_from: null
queries_from: null
demos: null
demo:
  share: 0.25
  preferred: 0
  clone_updates: 1000
fragment_length: 4
warmup_steps: 3200
round_steps: 800
window: 64
max_pending: 128
wait_seconds: 30
schedule:
  initial: 0.2
  until: 0.7
  shape: constant
dataset:
  max_pairs: 5000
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
  num_envs: 2
  kwargs: {}
  wrappers: []
  has_reward: true
  instructions: Prefer the clip in which the pendulum is nearer to standing upright
    and still.
  horizon: 16
  on_end: absorb
  allow_variable_horizon: false
  success: null
  id: Pendulum-v1
  factory: null
  action_repeat: 1
  short_steps: null
  short_share: 0.75
agent:
  _target_: prefrl.agents.sb3.sac.FastSAC
  anneal: false
  standardise: true
  memory: 1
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
  policy_kwargs:
    net_arch:
    - 4
    optimizer_kwargs:
      fused: true
  batch_size: 16
  buffer_size: 200
  learning_starts: 8
  train_freq: 4
  gradient_steps: 1
  learning_rate: 0.003
  gamma: 0.98
  tau: 0.01
  ent_coef: auto_0.1
teacher:
  _target_: prefrl.teachers.simulated.Simulated
  beta: null
  mistake: 0.0
  discount: 1.0
  skip: null
  equal: 0.0
queries:
  _target_: prefrl.queries.selectors.Uniform
rollouts:
  workers: null
  consumers: 1
  address: null
  timeout: 600
origin:
  choices:
    env: pendulum
    method: qpa
    preset: pendulum
    rollouts: local
    queries: uniform
    teacher: oracle
    learner: classic
    reward: mlp
    agent: sac
  inputs: {}
  objects: []
  working_dir: ..
  id: 43e67be1d0174d829c888adc33d57ca1
