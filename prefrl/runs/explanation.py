"""Explains a run's reward model on its labelled steps, and on a little play of its final agent."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from prefrl.agents.saved import load_policy
from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import derive_seed
from prefrl.config.parts import ControlSettings
from prefrl.config.sections import FitSettings, TrainSettings
from prefrl.core import Fragment
from prefrl.envs.task import build_task
from prefrl.envs.watch import Watch
from prefrl.formats.inputs import inputs_of
from prefrl.formats.signature import is_text, steps_within
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.explaining import Explanation, Steps, explain
from prefrl.runs.evaluation import play, with_mode_of

_BYTES = 1 << 26
"""The most bytes of observations that are held, of the labelled steps and of the played ones each."""
_PLAYED_STEPS = 1_000
"""The most steps that the final agent plays in each environment."""
_ENVS = 4
"""The most environments in which it plays."""


def labelled_steps(model: Ensemble, fragments: Sequence[Fragment]) -> Steps:
    """Returns the steps of all the fragments or, if those take too much memory, of some."""
    count = max(steps_within(_BYTES, model.signature) // max(map(len, fragments)), 1)
    chosen = [fragments[place] for place in np.random.default_rng(0).permutation(len(fragments))[:count]]
    return Steps.of([x.whole() for x in chosen])


def explain_run(
    run_dir: Path, settings: TrainSettings | FitSettings, model: Ensemble, fragments: Sequence[Fragment]
) -> Explanation:
    """Returns the explanation of a run's reward. What cannot be worked out is named in the result's `omissions`."""
    if is_text(model.signature) or model.context > 1:
        reads = "text" if is_text(model.signature) else "several steps at once"
        return Explanation(omissions=[f"The reward's inputs are not ranked, since it reads {reads}."])
    if not fragments:
        remedy = "`prefrl diagnose --data` ranks them on those that you name."
        return Explanation(omissions=[f"The reward's inputs are not ranked, since the run keeps no labels. {remedy}"])
    names = settings.env.names if isinstance(settings.env, ControlSettings) else None
    played, omissions = None, []
    if isinstance(settings, TrainSettings) and settings.env.target_:
        try:
            played = _final_play(run_dir, settings, model)
        except Exception as error:  # The environment is the user's own code, which may not be at hand.
            omissions = [f"The agent's play is not compared with the labels, since it cannot be played here: {error}"]
    found = explain(model, inputs_of(model.signature, names), labelled_steps(model, fragments), played)
    return replace(found, omissions=omissions)


def _final_play(run_dir: Path, settings: TrainSettings, model: Ensemble) -> Steps:
    policy, mode = load_policy(run_dir, CPU)[0], bool(with_mode_of(run_dir, settings.eval).deterministic)
    with (
        closing(build_task(settings.env, run_dir=run_dir)) as task,
        closing(Watch(task.make(min(_ENVS, task.num_envs), "evaluate"))) as env,
        closing(play(policy, env, derive_seed(settings.seed, "eval"), mode, keep=True)) as steps,
    ):
        *_, recorder = islice(steps, 1 + min(_PLAYED_STEPS, steps_within(_BYTES, model.signature) // env.num_envs or 1))
        return Steps.of([piece for piece in recorder.take() if not piece.void])
