"""Says in words what a reader must know of a run before trusting its figures, and where each of its labels is from."""

from collections import Counter, defaultdict

from prefrl.feedback.answers import read_answers, read_names, read_replies, reply_totals
from prefrl.report.groups import Group
from prefrl.report.stored import StoredRun
from prefrl.teachers.slow.opinions import Opinions, describe_agreement


def caveats(group: Group) -> list[str]:
    """Returns a sentence for each thing that the setting's figures would otherwise hide."""
    said = [f"{x.path} repeats seed {x.config['seed']} of its setting, and is not counted." for x in group.duplicates]
    if weight := group.runs[0].config["reward"].get("task_weight"):
        said.append(
            f"The agent of “{group.label}” was also trained on the task's own reward, with reward.task_weight={weight}."
        )
    for run in group.runs:
        summary = run.summary
        if not summary:
            said.append(_progress(run))
        if run.was_stopped:
            steps = f"{summary['steps']:,} of {run.config['steps']:,} steps"
            said.append(f"A callback stopped {run.path} at {steps}. Its final figures are from there.")
        if cut := summary.get("cut_episodes"):
            said.append(
                f"The final evaluation of {run.path} had to cut {_counted(cut, 'episode')} after "
                f"{summary['cut_at']:,} steps, and counts what was earned until then."
            )
        if step := summary.get("reward_failing_at"):
            said.append(f"{run.path} warned at step {step} that its reward model was failing to learn.")
        if summary.get("stalled"):
            said.append(f"{run.path} warned at its end that its agent seems to have learned nothing.")
        if step := summary.get("reward_hacking_at"):
            said.append(f"{run.path} warned of reward hacking at step {step}.")
        if doubt := summary.get("teacher", {}).get("doubt"):
            said.append(f"In {run.path}, {doubt}")
    return said


def _progress(run: StoredRun) -> str:
    """Returns how much of its budget an unfinished run has spent."""
    if "steps" not in run.config:
        return f"{run.path} is unfinished."
    steps = f"{run.latest.get('steps', 0):,} of {run.config['steps']:,} steps"
    archive = run.archive  # It also has the answers that came after the last round.
    given = len(archive.ids("teacher")) if archive is not None else run.latest.get("labels", 0)
    labels = f" and {given:,} of {run.config['labels']:,} labels" if "network" in run.config["reward"] or given else ""
    return f"Seed {run.config['seed']} is unfinished, at {steps}{labels}: {run.path}."


def describe_labels(run: StoredRun) -> str:
    """Counts the labels by origin, and says who gave them and how well they agree."""
    if (archive := run.archive) is None:
        return ""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    kinds: Counter[str] = Counter()
    for marks, (origin, kind) in zip(
        archive.labels().values(), archive.rows("comparisons", "origin, kind"), strict=False
    ):
        counts[origin].update(all=1, skip=not marks, tie=bool(marks and marks[1:] and len(set(marks)) == 1))
        kinds[kind] += 1
    origins = {
        "teacher": "from the teacher",
        "labels_from": f"imported from {run.config.get('data') or run.config.get('labels_from')}",
        "demos": "in favour of a demonstration, without asking",
        "volunteered": "that the teacher built itself",
    }
    listed = [
        f"{count['all']:,} {words} ({_counted(count['tie'], 'tie')}, {_counted(count['skip'], 'skip')})"
        for origin, words in origins.items()
        if (count := counts.get(origin))
    ]
    sentences = [f"The labels of {run.path}: {'; '.join(listed)}."] if listed else []
    if kinds.keys() - {"pairs"}:
        sentences.append(f"By kind, they are {', '.join(f'{kind} ({count:,})' for kind, count in kinds.items())}.")
    if shown := run.summary.get("clips_shown"):
        took = f", which took {run.summary['minutes']:.1f} minutes" if "minutes" in run.summary else ""
        sentences.append(f"The teacher was shown {shown:,} clips{took}.")
    figures, replies = Opinions(read_answers(archive)).figures(read_names(archive)), reply_totals(read_replies(archive))
    if authors := ", ".join(f"{name} ({count:,})" for name, count in Counter(figures["authors"]).most_common()):
        source = "are model-labelled, by" if replies["replies"] else "come from"
        sentences.append(f"The teacher’s answers {source} {authors}.")  # noqa: RUF001
    if replies["replies"]:
        sentences.append(
            f"The teaching model of {run.path} gave {replies['replies']:,} replies, of which "
            f"{replies['unreadable_replies']:,} had no verdict and so are no labels."
        )
    return " ".join([*sentences, *describe_agreement(figures)])


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
