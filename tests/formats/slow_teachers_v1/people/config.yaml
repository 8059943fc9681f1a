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
device: auto
precision: auto
threads: 1
run_dir: people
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
    - 32
  loss:
    _target_: prefrl.losses.BradleyTerry
  members: 1
  learning_rate: 0.005
  weight_decay: 1.0
  batch_pairs: 32
  micro_batch_steps: 4096
  updates_per_label: 10.0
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
steps: 256
labels: 8
labels_from: null
queries_from: null
demos: null
demo:
  share: 0.25
  preferred: 0
  clone_updates: 1000
fragment_length: 4
warmup_steps: 4096
round_steps: 2048
window: 4096
max_pending: 16
wait_seconds: 60
schedule:
  initial: 0.6
  until: 0.6
  shape: constant
dataset:
  max_pairs: 5000
  max_bytes: 500000000
eval:
  episodes: 0
  deterministic: true
  max_steps: 30000
  every: null
callbacks: []
progress: false
checkpoint:
  seconds: 60
  keep: 2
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
  has_reward: false
  instructions: Which ball is nearer the blue spot?
  horizon: null
  on_end: absorb
  allow_variable_horizon: false
  success: null
  id: prefrl/Ball-v0
  factory: null
  action_repeat: 1
  short_steps: null
  short_share: 0.75
agent:
  _target_: stable_baselines3.PPO
  anneal: true
  anneal_entropy: false
  overlap: false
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
    - 8
    optimizer_kwargs:
      eps: 1.0e-05
      fused: true
  n_steps: 16
  n_epochs: 1
  batch_size: 16
  learning_rate: 0.001
  gamma: 0.95
  gae_lambda: 0.95
  clip_range: 0.2
  max_grad_norm: 0.5
  vf_coef: 0.5
  ent_coef: 0.0
teacher:
  _target_: prefrl.teachers.human.Human
  lead: 0.1
  repeat: 0.05
  replay: true
  cameras: 4
  instructions: Which ball is nearer the blue spot?
  overlap: 0.0
  lease_seconds: 60
  host: 127.0.0.1
  port: 0
queries:
  _target_: prefrl.queries.selectors.Uniform
rollouts:
  workers: null
  consumers: 1
  address: null
  timeout: 600
origin:
  choices:
    env: demo
    method: plain
    preset: demo
    rollouts: local
    queries: uniform
    teacher: human
    learner: classic
    reward: mlp
    agent: ppo
  inputs: {}
  objects: []
  working_dir: ..
  id: 72f600cb2d404c6fbb16e49de534dbca
