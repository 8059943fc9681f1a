defaults:
  - _self_
  - reward: mlp
  - learner: robust
  - feedback: pairs  # labels carry their kind, so this matters only for a kind of your own
  - agent: null  # this and the next two have no effect, and are here for the tasks that choose them
  - teacher: null
  - queries: null
  - env: null  # the task that `episodes` come from: it gives their spaces, and its reward network
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data: null  # a run directory, an exported file, chosen and rejected text, or a table of labels that points into `episodes`
episodes: null  # a Minari dataset's id or folder, flat arrays in HDF5 or NPZ, imitation's NPZ or ours
fragment_length: null  # the steps of each fragment of that table
rows: null  # how it counts rows: all, or qlearning, without D4RL's timeout rows; null is all, unless it fits only the other way
split: null  # of a folder or a dataset of the hub that has several; null is the one for training
max_tokens: null  # of one side of a text pair; null is what the model can read
overflow: error  # for longer ones, and fragments that run over an episode's end; or skip, truncate, or for fragments pad or keep
bad_rows: error  # or skip, which counts them and names the first
columns:  # of a file of text whose layout is not a common one
  prompt: null
  first: null
  second: null
  winner: null  # without this, the first has won
  first_wins: null  # the value of `winner` that says so, or a list of them; a, first and the column's name always do
  second_wins: null
  tie: null
holdout: 0.1  # share of the comparisons that is kept back to measure accuracy
method:  # as in method/plain.yaml
  crop: 1.0
  crops: 1
  filter: false
  bootstrap: false

seed: 0
device: auto
precision: auto
threads: null
run_dir: null
dry_run: false  # print the settings that the fit would get, and write nothing

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/sweep
    subdir: .
