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
run_dir: own_agent
reward:
  _target_: prefrl.rewards.trainer.Trainer
  network:
    _target_: prefrl.rewards.networks.Mlp
    inputs:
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
steps: 1280
labels: 12
labels_from: null
queries_from: null
demos: null
demo:
  share: 0.25
  preferred: 0
  clone_updates: 1000
fragment_length: 4
warmup_steps: 4000
round_steps: 2048
window: 64
max_pending: 128
wait_seconds: 30
schedule:
  initial: 0.3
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
  instructions: Prefer the clip in which the pole is upright for longer, with the
    cart on the track. A red picture means that the cart has left it.
  horizon: 16
  on_end: absorb
  allow_variable_horizon: false
  success: null
  id: seals/CartPole-v0
  factory: null
  action_repeat: 1
  short_steps: 100
  short_share: 0.75
agent:
  _target_: examples.reinforce.Reinforce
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
origin:
  choices:
    env: cartpole
    method: plain
    preset: cartpole
    rollouts: local
    queries: auto
    teacher: oracle
    learner: classic
    reward: mlp
    agent: custom
  inputs: {}
  objects: []
  working_dir: ..
  id: eb53623f77ed4be59e3428d1bc49d131
