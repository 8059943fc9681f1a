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
precision: auto
threads: null
run_dir: fit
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
  members: 3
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
data: x_done
episodes: null
fragment_length: null
max_tokens: null
holdout: 0.1
centre: false
origin:
  choices:
    preset: generic
    learner: robust
    reward: mlp
  inputs:
    data: 181d8794849c42ddd59c29a4569da790eab5e605fed86ddeaf63f1c3c64dcf3f
  objects: []
  working_dir: ..
  id: b3d19cd7721246138f28531418638d67
