"""What a run learned, as clips or conversations beside their learned reward."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.figure import Figure

from prefrl.agents.saved import load_policy
from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import derive_seed
from prefrl.config.parts import ControlSettings, TextSettings
from prefrl.config.sections import TrainSettings
from prefrl.core import PLACES, Comparison, Fragment, Trajectory
from prefrl.envs.camera import Camera
from prefrl.envs.drawing import film
from prefrl.envs.task import build_task
from prefrl.envs.watch import Watch
from prefrl.errors import TrainingError, UsageError
from prefrl.feedback.archive import Origin
from prefrl.feedback.orders import Side, sides_of
from prefrl.formats.inputs import inputs_of
from prefrl.formats.signature import column_spaces, is_image, is_text
from prefrl.report.judgements import Judgement, Judgements
from prefrl.report.reward_figures import reward_figures
from prefrl.report.stored import StoredRun
from prefrl.rewards.ensemble import REWARD_FILE, Ensemble
from prefrl.rewards.explaining import in_words
from prefrl.rewards.saved import load_ensemble
from prefrl.runs.diagnosis import explain_run
from prefrl.runs.evaluation import play, untrained_policy, with_mode_of
from prefrl.teachers.slow.clips import Clips, key_of
from prefrl.video import clip_rate, pictures, write_video

_SHOWN = 3
_ENVS = 4
_LINES = 6
"""How many numbers of an observation are drawn in place of a video."""
_FILM_SECONDS = 20
_SCORED = 2_000
"""The newest comparisons, among which the reward model's disagreements are sought."""
_SOURCES: dict[Origin, str] = {"labels_from": "An imported label", "demos": "The rule that demonstrations win"}


@dataclass(frozen=True)
class Exhibit:
    caption: str
    video: bytes | None = None
    messages: Sequence[dict[str, str]] | None = None
    learned: np.ndarray | None = None
    true: np.ndarray | None = None
    observations: np.ndarray | None = None
    """The observations as (steps, numbers), where there is no picture."""
    names: Sequence[str] = ()
    """The names of those numbers."""
    ends_after: int | None = None
    """The steps after which a filmed episode ends by itself, if it does."""
    remark: str = ""
    fault: str = ""
    """Why the video could not be drawn."""


@dataclass(frozen=True)
class Dispute:
    probability: float
    """The reward model's, for the side that the label prefers."""
    label: float
    """How strongly the label prefers that side, from above 0.5 to 1."""
    source: str
    within: str
    """The answer that implies the pair, in words, unless it is one about the pair itself."""
    sides: Sequence[Exhibit]
    judgements: Sequence[Judgement]


@dataclass
class Exhibition:
    agent: list[Exhibit] = field(default_factory=list)
    best: list[Exhibit] = field(default_factory=list)
    worst: list[Exhibit] = field(default_factory=list)
    disputes: list[Dispute] = field(default_factory=list)
    searched: int = 0
    """The number of pairs that the labels decide, among which the disputes were sought."""
    judgements: list[Judgement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    explanation: list[str] = field(default_factory=list)
    has_play: bool = False
    """Whether the explanation includes the agent's play."""
    figures: dict[str, Figure] = field(default_factory=dict)
    """By name, the plots that explain the reward."""


def exhibit(run: StoredRun) -> Exhibition:
    """Collects what there is to show of a run. A part that cannot be made leaves a note in its place."""
    shown, reward = Exhibition(), None

    @contextmanager
    def part(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Environments and networks are the user's own code, and may fail in any way.
            cause = error if isinstance(error, UsageError | TrainingError) else f"{type(error).__name__}: {error}"
            shown.notes.append(f"{name} cannot be shown. {cause}")

    with part("The reward model"):
        if folder := run.path if (run.path / REWARD_FILE).exists() else run.config["reward"].get("path"):
            reward = load_ensemble(folder)
        elif "network" in run.config["reward"]:
            raise UsageError("The run has not saved one, since no label had been fitted by its last checkpoint.")
    with part("The agent"):
        if isinstance(run.typed.env, TextSettings) and "agent" in run.config:
            shown.agent = _samples(run)
        elif "agent" in run.config:
            _from_play(shown, run, reward)

    judgements, latest = Judgements(run.archive) if run.archive is not None else None, list[Comparison]()
    if judgements:
        with part("The teaching model's replies"):
            shown.judgements = judgements.latest()
    if reward and judgements:
        with part("The least likely labels"):
            latest = list(islice(judgements.archive, max(len(judgements.archive) - _SCORED, 0), None))
            shown.searched, shown.disputes = _disputes(latest, run, reward, judgements)
        if is_text(reward.signature):
            with part("The best and worst conversations"):
                _rank_conversations(shown, [side for c in latest for side in c.query.fragments], reward)
    if reward:
        with part("What the reward depends on"):
            found = explain_run(run.path, run.typed, reward, [x for c in latest if c.marks for x in c.query.fragments])
            shown.explanation, shown.figures = in_words(found), reward_figures(found)
            shown.has_play = found.beyond is not None
            shown.notes += found.omissions
    return shown


def _samples(run: StoredRun) -> list[Exhibit]:
    if not (samples := run.summary.get("samples")):
        raise UsageError("Its conversations come from the final evaluation, which this run has not had.")
    captions = {"before": "Before: the starting model", "after": _stage(run)}
    return [Exhibit(caption, messages=x[when]) for x in samples[:_SHOWN] for when, caption in captions.items()]


def _from_play(shown: Exhibition, run: StoredRun, reward: Ensemble | None) -> None:
    config, played = run.config, list[Trajectory]()
    if not config["env"].get("_target_"):
        raise UsageError("The run has no environment to play in.")
    with closing(build_task(run.typed.env, run_dir=run.path).camera(_ENVS, replay=True, trains=False)) as camera:
        for caption, trained in (("Before: an untrained policy", False), (_stage(run), True)):
            pieces = _play(run, camera, trained)
            if reward:
                pieces = [replace(piece, learned_rewards=reward.score([piece]).mean(axis=0)) for piece in pieces]
            ends_after = len(pieces[0]) if pieces[0].terminated else None
            shown.agent.append(replace(_filmed(caption, pieces[0], camera), ends_after=ends_after))
            played += pieces
        if not reward:
            return
        length = min(int(np.max(config["fragment_length"] or 50)), max(map(len, played)))
        clips = sorted((clip for piece in played for clip in _clips(piece, length)), key=_learned_return)
        for exhibits, chosen in ((shown.best, clips[::-1]), (shown.worst, clips)):
            exhibits += [_filmed(_caption(x), x, camera) for x in chosen[:_SHOWN]]


def _clips(piece: Trajectory, length: int) -> Iterator[Trajectory]:
    """Cuts scored play into clips. An ending falls in the middle of its clip, whose rest would earn nothing."""
    rewards = cast(np.ndarray, piece.learned_rewards)
    spans = [(start, start + length) for start in range(0, len(piece) - length + 1 - piece.terminated, length)]
    for start, stop in spans + [(max(len(piece) - math.ceil(length / 2), 0), len(piece))] * piece.terminated:
        yield replace(piece.cut(start, stop), learned_rewards=rewards[start:stop])


def _learned_return(clip: Trajectory) -> float:
    return math.fsum(cast(np.ndarray, clip.learned_rewards))


def _caption(clip: Trajectory) -> str:
    return f"{'The episode ends · learned' if clip.terminated else 'Learned'} return {_learned_return(clip):+.2f}"


def _stage(run: StoredRun) -> str:
    """Returns the caption of the saved agent."""
    if not any(line.get("reward_version") for line in run.metrics):
        return "The saved agent, which has not been trained on any reward"
    if run.was_stopped:
        return "After training, which a callback stopped early"
    return "After training" if run.summary else "At its last checkpoint: the run is unfinished"


def _play(run: StoredRun, camera: Camera, trained: bool) -> list[Trajectory]:
    policy = load_policy(run.path, CPU)[0] if trained else untrained_policy(run.path)
    seed = derive_seed(run.config["seed"], "eval")
    deterministic = trained and bool(with_mode_of(run.path, cast(TrainSettings, run.typed).eval).deterministic)
    with (
        closing(Watch(camera.make(min(_ENVS, run.config["env"]["num_envs"])))) as env,
        closing(play(policy, env, seed, deterministic, True)) as steps,
    ):
        *_, recorder = islice(steps, 1 + min(round(_FILM_SECONDS * camera.fps), 500))
        pieces = recorder.take()
    return pieces if run.config["env"]["has_reward"] else [replace(piece, privileged={}) for piece in pieces]


def _filmed(caption: str, steps: Trajectory, camera: Camera) -> Exhibit:
    plain = Exhibit(caption, learned=steps.learned_rewards, true=steps.privileged.get("true_reward"))
    try:
        return replace(plain, video=_video(*film(camera, steps)))
    except UsageError:
        raise
    except Exception as error:
        return replace(plain, fault=f"{type(error).__name__}: {error}")


def _rank_conversations(shown: Exhibition, fragments: Sequence[Fragment], reward: Ensemble) -> None:
    scored = [
        (float(reward.score([x.open()]).mean(axis=0).sum()), x) for x in {x.public: x for x in fragments}.values()
    ]
    ranked = sorted(scored, key=lambda x: x[0])
    for exhibits, chosen in ((shown.best, ranked[::-1]), (shown.worst, ranked)):
        exhibits += [Exhibit(f"Learned return {score:+.2f}", messages=x.messages) for score, x in chosen[:_SHOWN]]


def _disputes(
    latest: Sequence[Comparison], run: StoredRun, reward: Ensemble, judgements: Judgements
) -> tuple[int, list[Dispute]]:
    """Returns how many pairs the answers decide, and those that the model finds least likely, one for each answer."""
    decided = [(a, b, p) if p > 0.5 else (b, a, 1 - p) for a, b, p in sides_of(latest) if p != 0.5]
    agreed = reward.prefer((a.fragment.open(), b.fragment.open()) for a, b, _ in decided).mean(axis=0)
    sources = {x: words for origin, words in _SOURCES.items() for x in judgements.archive.ids(origin)}
    disputes: dict[str, Dispute] = {}
    for place in np.argsort(agreed, kind="stable").tolist():
        winner, loser, label = decided[place]
        if len(disputes) < _SHOWN and (query_id := winner.answer.query.id) not in disputes:
            pair = [_stored("Preferred", winner, run, reward), _stored("Rejected", loser, run, reward)]
            source, within = sources.get(query_id, "The teacher"), _within(winner, loser)
            disputes[query_id] = Dispute(float(agreed[place]), label, source, within, pair, judgements.of(query_id))
    return len(decided), list(disputes.values())


def _within(winner: Side, loser: Side) -> str:
    marks, others = winner.answer.marks or (), loser.answer.marks or ()
    if len(marks) == 1:
        return f"by the marks {marks[0]:.3g} and {others[0]:.3g}"
    places = (1 + sum(mark > marks[side.place] for mark in marks) for side in (winner, loser))
    return "in the places {} and {} of {}".format(*places, len(marks)) if len(marks) > 2 else ""


def _stored(caption: str, side: Side, run: StoredRun, reward: Ensemble) -> Exhibit:
    """Returns the clip that people saw or, failing that, what the reward model saw."""
    fragment = side.fragment
    steps = fragment.open()
    learned = reward.score([steps]).mean(axis=0)
    caption = f"{caption} · learned return {math.fsum(learned):+.2f}"
    if fragment.messages:
        return Exhibit(caption, messages=fragment.messages)
    caption += f" · ends after {len(steps.played())} of {len(steps)} steps" * steps.terminated
    plain = Exhibit(caption, learned=learned, true=fragment.true_rewards)
    if (clip := Clips(run.path).find(key_of(side.answer.query.id), PLACES[side.place])) and clip.suffix == ".mp4":
        return replace(plain, video=clip.read_bytes())
    for key, space in column_spaces(reward.signature.observation_space).items():
        if is_image(space):
            video = _video(pictures(steps.states[key][1:]), clip_rate(len(steps), 15))
            return replace(
                plain, video=video, remark="These clips show the observations, as the reward model saw them."
            )
    columns = [steps.states[key] for key in column_spaces(reward.signature.observation_space)]
    numbers = np.concatenate([column[1:].reshape(len(steps), -1) for column in columns], axis=1)
    given = run.typed.env.names if isinstance(run.typed.env, ControlSettings) else None
    names = [x.name for x in inputs_of(reward.signature, given)][: min(_LINES, numbers.shape[1])]
    remark = "There is no video of these steps. The lower line is the reward, and the upper ones are observations:"
    return replace(plain, observations=numbers[:, :_LINES].astype(float), names=names, remark=remark)


def _video(frames: Iterable[np.ndarray], fps: float) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write_video(path := Path(folder, "clip.mp4"), frames, fps)
        return path.read_bytes()
