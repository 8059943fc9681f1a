format: prefrl-run
version: 1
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
warmup_steps: 10000
round_steps: 2048
window: 64
max_pending: 128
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
seed: 0
device: cpu
precision: auto
threads: null
run_dir: cartpole
progress: false
checkpoint:
  seconds: 60
  keep: 1
wandb:
  project: null
  entity: null
  mode: null
agent:
  _target_: stable_baselines3.PPO
  anneal: true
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
  policy_kwargs:
    net_arch:
    - 4
    optimizer_kwargs:
      eps: 1.0e-05
      fused: true
  overlap: false
  n_steps: 8
  batch_size: 16
  n_epochs: 10
  learning_rate: 0.002
  gamma: 0.99
  gae_lambda: 0.9
  clip_range: 0.4
  ent_coef: 0.005
  vf_coef: 0.5
  max_grad_norm: 0.5
reward:
  _target_: prefrl.rewards.trainer.Trainer
  network:
    _target_: prefrl.rewards.networks.Mlp
    inputs:
    - obs
    - action
    - next_obs
    hidden:
    - 4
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
  members: 3
  learning_rate: 0.002
  weight_decay: 0.01
  batch_pairs: 32
  micro_batch_steps: 4096
  updates_per_label: 2.0
  teacher_error: 0.0
  output_penalty: 0.0
  discount: 1.0
  scale: 0.2
teacher:
  _target_: prefrl.teachers.simulated.Simulated
  beta: null
  mistake: 0.1
  discount: 1.0
  skip: null
  equal: 0.0
queries:
  _target_: prefrl.queries.selectors.Uniform
rollouts: {}
env:
  _target_: prefrl.envs.gym.GymTask
  id: seals/CartPole-v0
  factory: null
  num_envs: 2
  kwargs: {}
  wrappers: []
  horizon: 16
  on_end: absorb
  allow_variable_horizon: false
  has_reward: true
method:
  pretrain: false
  explore: 0.0
  crop: 1.0
  pseudo_labels: 0
  confidence: 0.99
  bonus: 0.0
  filter: false
