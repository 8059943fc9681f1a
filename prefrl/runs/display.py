"""What a run prints: its progress, as a live bar on a terminal and plain lines elsewhere, and its closing lines."""

import shlex
import time
from collections import deque
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from prefrl.teachers.slow.opinions import describe_agreement
from prefrl.text.evaluation import describe

_SECONDS_BETWEEN_LINES = 10


def brief(value: Any) -> str:
    """Formats a number with one decimal, or with two if its size is below 1."""
    return f"{value:.{2 if abs(value) < 1 else 1}f}"


class Display:
    def __init__(self, steps: int, labels: int, enabled: bool, name: str | None = None) -> None:
        """Jobs that share a terminal print plain lines, which begin with their `name`."""
        self._prefix = f"{name}: " if name else ""
        self._steps, self._labels = steps, labels
        self._console = Console(quiet=not enabled, markup=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False) if self._console.is_terminal and not name else None
        self._recent: deque[tuple[float, int]] = deque(maxlen=30)
        self._printed = -float("inf")

    def say(self, message: str) -> None:
        self._console.print(self._prefix + message, soft_wrap=True)

    def show(self, metrics: Mapping[str, Any]) -> None:
        self._recent.append((metrics["wall_s"], metrics["steps"]))
        line = self._line(metrics)
        if self._live:
            self._live.start()
            self._live.update(Group(ProgressBar(self._steps, metrics["steps"]), Text(), Text(line)), refresh=True)
        elif time.monotonic() - self._printed >= _SECONDS_BETWEEN_LINES or metrics["steps"] >= self._steps:
            self._printed = time.monotonic()
            self.say(line)

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def _line(self, metrics: Mapping[str, Any]) -> str:
        (then, before), (now, steps) = self._recent[0], self._recent[-1]
        parts = [f"steps {steps:,}/{self._steps:,}"]
        if self._labels:
            parts.append(f"labels {metrics['labels']:,}/{self._labels:,}")
        if metrics["true_return"] is not None:
            parts.append(f"true return {brief(metrics['true_return'])}")
        if metrics.get("success_rate") is not None:
            parts.append(f"success {metrics['success_rate']:.0%}")
        if metrics["reward_accuracy"] is not None:
            parts.append(f"accuracy {metrics['reward_accuracy']:.0%}")
        if (metrics["tie_share"] or 0) > 0.5:  # The accuracy then rests on few answers.
            parts.append(f"ties {metrics['tie_share']:.0%}")
        if metrics.get("kl") is not None:
            parts.append(f"KL {max(metrics['kl'], 0):.1f}")
        parts.append(f"memory {metrics['rss_bytes'] / 1e6:,.0f} MB")
        if steps > before:
            parts.append(
                f"{timedelta(seconds=round(max(self._steps - steps, 0) * (now - then) / (steps - before)))} left"
            )
        if not metrics["reward_version"] and not metrics["dataset_pairs"]:
            parts.append(f"waiting for the first answers ({metrics['pending']} open, {metrics['labels']} skipped)")
        return " | ".join(parts)


def describe_evaluation(result: Mapping[str, Any]) -> list[str]:
    lines = [describe(result)] if "samples" in result else []
    if returns := result["true_returns"]:
        spread = f"deviation {brief(np.std(returns))} over {len(returns)} episodes" if returns[1:] else "one episode"
        lines.append(f"Evaluation: true return {brief(np.mean(returns))} ({spread})")
    if cut := result.get("cut_episodes"):
        lines.append(
            f"Evaluation had to cut {cut} of its episodes, which had not ended after {result['cut_at']:,} steps. "
            "They count with what they had by then."
        )
    if "true_return_greedy" in result:
        acts, other = ("greedy", "sampled") if result["deterministic"] else ("sampled", "greedy")
        lines.append(
            f"The agent takes {acts} actions. With {other} ones it earns {brief(result[f'true_return_{other}'])}."
        )
    if result.get("success_rate") is not None:
        lines.append(f"Evaluation: success in {result['success_rate']:.0%} of the episodes")
    if weight := result.get("task_weight"):
        lines.append(f"The agent was also trained on the task's own reward, with reward.task_weight={weight:g}.")
    return lines


def describe_teacher(summary: Mapping[str, Any]) -> list[str]:
    """Returns sentences on the work of a slow teacher, and none for any other."""
    figures = summary.get("teacher", {})
    lines = describe_agreement(figures) if figures else []
    if "minutes" in summary:
        lines.insert(
            0, f"People watched {summary['clips_shown']:,} clips, which took {summary['minutes']:.1f} minutes."
        )
    if "replies" in figures:
        lines.insert(
            0,
            f"The {figures['labels']:,} labels are model-labelled. They took {figures['replies']:,} replies, of which "
            f"{figures['unreadable_replies']:,} had no verdict, {figures['prompt_tokens']:,} prompt tokens and "
            f"{figures['completion_tokens']:,} completion tokens.",
        )
    return [*lines, f"{doubt} Do not trust this run."] if (doubt := figures.get("doubt")) else lines


def describe_knowledge(summary: Mapping[str, Any], run_dir: Path | None) -> list[str]:
    """Says what is known of a run that no true return vouches for. `run_dir` is None if it has no task to play in."""
    lines = []
    if (accuracy := summary["reward_accuracy"]) is not None:
        lines.append(f"The reward model foresaw {accuracy:.0%} of the latest answers, where chance is 50%.")
    if improved := summary["improved"]:
        gain = "has improved" if improved["is_clear"] else "has not clearly improved"
        lines.append(
            f"By the {improved['by']}, the agent {gain}: its recent play beats the first clips in "
            f"{improved['share']:.0%} of pairs."
        )
    unknown = "Whether the agent does what you want is not known yet, since it may have learned a wrong reward well."
    if run_dir is None:
        return [*lines, f"{unknown} Play prefrl.load_agent(RUN_DIR) in your environment to see."]
    return [*lines, f"{unknown} To find out, run: {shlex.join(['prefrl', 'judge', str(run_dir)])}"]


def describe_ratings(result: Mapping[str, Any]) -> list[str]:
    """Returns a judging's ratings as a table, and then its advice."""
    rated = result["ratings"]
    if result["advice"]:
        names = [f"after {x['steps']:,} steps and {x['labels']:,} labels" for x in rated[1:]]
        names = ["untrained", *names[:-1], f"final, {names[-1]}"]
    else:
        rated = sorted(rated, key=lambda x: -x["rating"])
        names = [x["run"] for x in rated]
    width = max(map(len, names))
    return [
        f"How often each is preferred to the others, from {result['answers']} answers, with 95% intervals:",
        *(
            f"  {name:{width}}  {x['rating']:4.0%}  ({x['low']:.0%} to {x['high']:.0%})"
            for name, x in zip(names, rated, strict=True)
        ),
        result["sentence"],
    ]
