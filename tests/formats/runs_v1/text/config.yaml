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
run_dir: text
reward:
  _target_: prefrl.rewards.trainer.Trainer
  network:
    _target_: prefrl.text.network.TokenReward
    model: null
    frozen: true
    kwargs: {}
    readout: mean
    keep_head: true
    lora:
      rank: null
      alpha: null
      targets: null
      learning_rate: 0.0005
    gradient_checkpointing: false
  loss:
    _target_: prefrl.losses.BradleyTerry
  members: 1
  learning_rate: 0.01
  weight_decay: 0.3
  batch_pairs: 32
  micro_batch_steps: 4096
  updates_per_label: 1.0
  teacher_error: 0.0
  output_penalty: 0.0
  discount: 1.0
  scale: null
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
steps: 160
labels: 12
labels_from: null
queries_from: null
demos: null
demo:
  share: 0.25
  preferred: 0
  clone_updates: 1000
fragment_length: null
warmup_steps: 12000
round_steps: 2048
window: 6000
max_pending: 128
wait_seconds: 30
schedule:
  initial: 0.4
  until: 0.7
  shape: constant
dataset:
  max_pairs: 5000
  max_bytes: 500000000
eval:
  episodes: 1
  deterministic: false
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
  _target_: prefrl.text.tasks.TextTask
  num_envs: 1
  kwargs: {}
  wrappers: []
  has_reward: true
  instructions: Which reply is better?
  name: prompts
  model: model
  prompts: prompts.txt
  reply_tokens: 4
  reward_model: null
  score: tests.tiny.letters
agent:
  _target_: prefrl.text.agent.Rloo
  forks: 4
  learning_rate: 0.00015
  anneal: true
  max_grad_norm: 1.0
  layers: 3
  kl_penalty: 0.1
  kl_target: 7.0
  top_p: 1.0
  repetition_penalty: 0.0
  lora:
    rank: null
    alpha: null
    targets: null
  gradient_checkpointing: false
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
    env: prompts
    method: plain
    preset: text
    rollouts: local
    queries: uniform
    teacher: oracle
    learner: classic
    reward: tokens
    agent: rloo
  inputs:
    env.prompts: 3458e43521c80c88d66f9c81ea5fa050aef52f943e1110ad7c246225c838867e
  objects: []
  working_dir: ..
  id: 56b57131f7234b4ba062e1b3f0c8a686
