# Later entries win. Over them all go the values that the task has `tuned` for the chosen options, and last the command line.
# A value that is still `auto` then follows from the task, by the rules of prefrl/config/defaults.py. dry_run=true shows them.
defaults:
  - _self_
  - agent: auto
  - reward: mlp
  - learner: robust
  - teacher: oracle
  - feedback: pairs
  - queries: auto
  - rollouts: local
  - env: ???
  - method: plain
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

steps: auto  # agent steps over all environments, rounded up to whole rollouts
labels: 500  # answers to ask for, of any kind; ties and skips count
labels_from: null  # a run directory, an exported file or a file of text, whose comparisons are added to those
overflow: error  # for rows of that file that are too long for the model; or skip, or truncate to keep the end
bad_rows: error  # for those that cannot be read; or skip. Either is counted
split: null  # of a folder or a dataset of the hub that has several; null is the one for training
columns:  # of a file of text whose layout is not a common one
  prompt: null
  first: null
  second: null
  winner: null  # without this, the first has won
  first_wins: null  # the value of `winner` that says so, or a list of them; a, first and the column's name always do
  second_wins: null
  tie: null
queries_from: null  # a file of episodes to cut fragments from, in place of the agent's play
demos: null  # a file of demonstrated episodes
demo:
  share: 0.25  # of the fragments that queries are chosen from
  preferred: 0  # further comparisons that a demonstration wins over the first play, without asking
  clone_updates: 1_000  # of behaviour cloning, before anything else
fragment_length: auto  # steps, or [shortest, longest]; null is the longest that suits the episodes, up to 50

warmup_steps: auto  # played untrained before the first queries; at most a quarter of the run
round_steps: auto  # between batches of queries, and between lines of metrics
window: auto  # fragments are cut from this many of the latest steps
max_pending: 128  # unanswered queries
wait_seconds: 30  # at the end, open queries are waited for until none has been answered for this long
schedule:
  initial: auto  # share of the labels that is asked after the warm-up
  until: auto  # share of the run by which all are asked
  shape: auto  # the rate in between: constant, hyperbolic, steep_hyperbolic, inverse_quadratic, or a function's import path

dataset:  # the oldest answers leave once either limit is reached
  max_pairs: 5_000
  max_bytes: 500_000_000  # compressed

eval:  # on fresh environments, with seeds of their own
  every: null  # steps between evaluations during training, which add eval_return to the metrics; null is only at the end
  episodes: 100
  steps: auto  # an evaluation plays fewer episodes to stay within these; null, as where you set `episodes`, is no bound
  deterministic: null  # true takes the likeliest action, and false a sampled one; null plays both, and keeps what the reward prefers
  max_steps: 30_000  # a longer episode counts with what it has by then
callbacks: []  # import paths, or {_target_: PATH, NAME: VALUE}; each sees every round, adds metrics and may stop the run

seed: 0
device: auto  # CUDA when present, for images and text; small dense networks stay on the CPU
precision: auto  # in which image layers and language models learn: bfloat16 where the device has it; or float32, bfloat16
threads: null  # null is every available CPU for images, and one otherwise
run_dir: null  # null is a new directory under runs/; one that holds this run resumes it
dry_run: false  # print the settings that the run would get, with their reasons, and write nothing
progress: true
checkpoint:
  seconds: 60  # between two, or 20 times what the last took if that is longer; 0 is every round
  keep: 2
  grace_seconds: 5  # that a round gets to end after a signal; then the run stops without a new checkpoint
wandb:
  project: null  # a name turns on logging to Weights & Biases
  entity: null
  mode: null  # online or offline; null follows wandb's own settings

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/sweep
    subdir: .
