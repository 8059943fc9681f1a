format: prefrl-run
version: 6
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
run_dir: sac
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
      motion: 0.0
      blur: 0.0
      smallest: 12
    hidden:
    - 8
  loss:
    _target_: prefrl.feedback.losses.RaoKupper
  features: null
  members: 1
  learning_rate: 0.002
  weight_decay: 0.01
  batch_pairs: 32
  micro_batch_steps: 4096
  updates_per_label: 0.5
  teacher_error: null
  output_penalty: 0.0
  discount: 1.0
  scale: 0.2
  basis: true
  standardise: true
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
fragment_length: 5
warmup_steps: 64
round_steps: 64
window: 256
max_pending: 128
wait_seconds: 30.0
schedule:
  initial: 0.2
  until: 0.85
  shape: hyperbolic
dataset:
  max_pairs: 5000
  max_bytes: 500000000
eval:
  episodes: 1
  steps: null
  deterministic: null
  max_steps: 5
  every: null
callbacks: []
progress: false
checkpoint:
  seconds: 60.0
  keep: 1
  grace_seconds: 5.0
wandb:
  project: null
  entity: null
  mode: null
env:
  _target_: prefrl.envs.gym.gym_task
  num_envs: 2
  kwargs: {}
  wrappers: []
  has_reward: true
  instructions: Prefer the clip in which the pendulum is nearer to standing upright
    and still.
  horizon: null
  on_end: absorb
  success: null
  names: null
  id: Pendulum-v1
  factory: null
  action_repeat: 1
  action_limit: null
  find_images: true
  workers: null
  short_steps: null
  short_share: 0.75
agent:
  _target_: prefrl.agents.sb3.sac.FastSAC
  anneal: true
  overlap: false
  init: null
  init_statistics: null
  anchor: 0.1
  standardise: true
  memory: 1
  relabel_after: 0.1
  max_gamma: 0.995
  persistence: 32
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
    motion: 0.0
    blur: 0.0
    smallest: 12
    norm: false
    shift: 0.04
  policy_kwargs:
    net_arch:
    - 8
    activation_fn: prefrl.agents.sb3.portable.NormedReLU
    optimizer_kwargs:
      fused: true
  n_steps: 1
  batch_size: 16
  buffer_size: 256
  learning_starts: 16
  train_freq: 4
  gradient_steps: 1
  learning_rate: 0.0015
  gamma: 0.9848
  tau: 0.02
  ent_coef: auto_0.02
  categorical: true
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
    env: pendulum
    rollouts: local
    queries: auto
    feedback: pairs
    teacher: oracle
    learner: robust
    reward: mlp
    agent: sac
  inputs: {}
  objects: []
  working_dir: ..
  id: b143a77ae86046019abadd020c958b17
  typed:
  - agent.batch_size
  - agent.buffer_size
  - agent.gradient_steps
  - agent.learning_starts
  - agent.policy_kwargs.net_arch
  - checkpoint.keep
  - device
  - env
  - env.num_envs
  - eval.episodes
  - eval.max_steps
  - fragment_length
  - labels
  - precision
  - progress
  - reward.members
  - reward.network.hidden
  - reward.updates_per_label
  - round_steps
  - run_dir
  - steps
  - threads
  - warmup_steps
  - window
  stage: 1
  parent: null
  earlier_steps: 0
