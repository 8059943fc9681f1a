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
run_dir: pong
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
        - 2
      - - 2
        - 3
        - 2
      units: 4
      gain: 16.0
      norm: false
      motion: 0.9
      blur: 0.6
    hidden: []
  loss:
    _target_: prefrl.losses.RaoKupper
  members: 1
  learning_rate: 0.002
  weight_decay: 0.01
  batch_pairs: 16
  micro_batch_steps: 4096
  updates_per_label: 0.8
  teacher_error: null
  output_penalty: 1.0
  discount: 1.0
  scale: 0.12
  basis: false
  standardise: true
  priority: 0.95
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
steps: 128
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
window: 16
max_pending: 128
wait_seconds: 30
schedule:
  initial: 0.15
  until: 0.55
  shape: constant
dataset:
  max_pairs: 5000
  max_bytes: 500000000
eval:
  episodes: 1
  deterministic: true
  max_steps: 8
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
  _target_: prefrl.envs.atari.AtariTask
  num_envs: 2
  kwargs: {}
  wrappers: []
  has_reward: true
  instructions: The agent is the green paddle on the right. Prefer the clip in which
    it wins a point or returns the ball, and not one in which it misses.
  horizon: null
  on_end: reset
  allow_variable_horizon: false
  success: null
  game: pong
  size: 14
  stack: 2
  subtract_background: true
  life_penalty: 0.0
agent:
  _target_: stable_baselines3.PPO
  anneal: true
  anneal_entropy: true
  overlap: true
  standardise: true
  memory: 1
  encoder:
    convs:
    - - 2
      - 4
      - 2
    - - 2
      - 3
      - 2
    units: 4
    gain: 8.0
    norm: true
    motion: 0.85
    blur: 1.0
  policy_kwargs:
    net_arch: []
    optimizer_kwargs:
      eps: 1.0e-05
      fused: true
  n_steps: 8
  n_epochs: 4
  batch_size: 16
  learning_rate: 0.0007
  gamma: 0.98
  gae_lambda: 0.9
  clip_range: 0.2
  max_grad_norm: 0.5
  vf_coef: 0.5
  ent_coef: 0.03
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
    env: pong
    method: plain
    preset: atari
    rollouts: local
    queries: uniform
    teacher: oracle
    learner: robust
    reward: cnn
    agent: ppo
  inputs: {}
  objects: []
  working_dir: ..
  id: 2a8caca9352b482cb055b04b8c9e53f9
