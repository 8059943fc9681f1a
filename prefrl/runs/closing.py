"""The lines with which a run or an evaluation closes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from prefrl.runs.display import brief
from prefrl.teachers.slow.opinions import describe_agreement
from prefrl.text.evaluation import describe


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
