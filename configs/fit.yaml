defaults:
  - _self_
  - reward: mlp
  - preset: generic  # for its reward network: atari suits the labels of a game
  - optional preset@reward: ${preset}/${reward}
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data: null  # a run directory or an exported file
holdout: 0.1  # share of the comparisons that is kept back to measure accuracy
centre: false  # subtract the mean reward, which is safe only at a fixed horizon; reward=frozen decides anew
method:  # as in method/plain.yaml
  crop: 1.0
  filter: false

seed: 0
device: auto
precision: auto
threads: null
run_dir: null

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/sweep
    subdir: .
