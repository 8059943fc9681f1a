# @package _global_
# Networks alone, trained by cross-entropy on evenly drawn batches, as in most papers.
reward:
  loss:
    _target_: prefrl.feedback.losses.BradleyTerry
  teacher_error: 0.0
  basis: false
  standardise: false
  priority: 0.0
