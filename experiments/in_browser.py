"""Teaches in Chromium: python -m experiments.in_browser [kinds|afternoon]. All labels are scripted.

`kinds` teaches env=demo by rankings and by ratings. Its script sees only the videos on the page, and answers by keys.
Half way, the run is killed and then resumed.

`afternoon` measures how long a person waits. Its script teaches a MuJoCo behaviour, judges the result and corrects it.
It takes four seconds over each pair, and answers by the taste of the steps that the run has stored for that pair. It
leaves the page only for a break that is announced as a minute or more, and before the first pair of each command.

Both need the `dev` extra and Chromium.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Page, expect, sync_playwright

import prefrl
from experiments.behaviours import BEHAVIOURS, bump
from experiments.record import write
from experiments.teaching import linked, serving
from prefrl.feedback.answers import AnswerBook
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.feedback.sources import open_comparisons
from prefrl.runs.directory import read_summary
from prefrl.teachers.slow.clips import key_of

LABELS = {"ranking": 10, "rating": 30}
_BLUE = np.array([0.85, -0.85])
_DISTANCES = """[...document.querySelectorAll("video")].map((video) => {
  const canvas = new OffscreenCanvas(110, 110).getContext("2d");
  canvas.drawImage(video, 0, 0, 110, 110);
  const pixels = canvas.getImageData(0, 0, 110, 110).data, dark = [];
  for (let i = 0; i < 110 * 110; i++) if (pixels[4 * i] + pixels[4 * i + 1] + pixels[4 * i + 2] < 180) dark.push(i);
  const mean = (of) => dark.reduce((sum, i) => sum + of(i), 0) / dark.length / 50 - 1.1;
  return Math.hypot(mean((i) => i % 110) - 0.85, mean((i) => Math.floor(i / 110)) + 0.85);
})"""
"""From the ball to the blue spot, in the picture that each video shows now. The table is 2 wide."""


def answer(page: Page, kind: str) -> None:
    expect(page.locator("#pair")).to_have_attribute("data-ready", "true", timeout=120_000)
    distances = page.evaluate(_DISTANCES)
    keys = np.argsort(distances) + 1 if kind == "ranking" else [5 - min(int(distances[0] / 0.45), 4)]
    shown = page.get_attribute("#pair", "data-id")
    for key in keys:
        page.keyboard.press(str(key))
    expect(page.locator("#pair")).not_to_have_attribute("data-id", str(shown), timeout=30_000)


def final_distances(run_dir: Path) -> list[float]:
    """Returns the mean distance from the blue spot at the start of 20 episodes, and after 60 steps of each."""
    agent, distances = prefrl.load_agent(run_dir), []
    with closing(prefrl.make_env(run_dir)) as env:
        for seed in range(20):
            start = place = env.reset(seed=seed)[0]
            for _ in range(60):
                place = env.step(agent.predict(place, deterministic=True)[0])[0]
            distances.append(np.linalg.norm([start - _BLUE, place - _BLUE], axis=1))
    return np.mean(distances, axis=0).tolist()


def taught(page: Page, kind: str, seed: int, run_dir: Path) -> dict[str, Any]:
    labels = LABELS[kind]
    work = f"env=demo feedback={kind} labels={labels} seed={seed} teacher.port=0 teacher.repeat=0"
    for first, stop in ((0, labels * 7 // 10), (labels * 7 // 10, labels)):
        with serving(work, run_dir) as (process, link):
            page.goto(link)
            for _ in range(first, stop):
                answer(page, kind)
            if stop < labels:
                process.kill()
            process.wait()
        if stop < labels:
            kept = f"{len(list(open_comparisons(run_dir)))} of {stop}"
    summary = read_summary(run_dir) or {}
    figures = {key: summary[key] for key in ("labels", "clips_shown", "minutes")}
    return {**figures, "kept_at_the_kill": kept, "distance_before_and_after": final_distances(run_dir)}


def kinds(page: Page, folder: Path) -> dict[str, Any]:
    return {kind: [taught(page, kind, seed, folder / f"{kind}{seed}") for seed in range(3)] for kind in LABELS}


Taste = Callable[[np.ndarray], Any]
CORRECTIONS: dict[str, Taste] = {
    "CheetahBackwards": lambda obs: bump(obs[8], -1, 0.7) * bump(obs[1], 0, 0.8),
    "WalkerOneLeg": lambda obs: bump(obs[0], 1.25, 0.25) * bump(obs[2] - obs[5], 1.2, 0.6),
}
"""What the person wants the next day: more slowly, and on the other leg."""
ANSWER_SECONDS = 4
LEAVING_SECONDS = 60
_SCREEN = """({
  id: $("pair").hidden ? "" : $("pair").dataset.id,
  breakSeconds: (isBreak() && status.next_sitting.seconds) || 0,
  over: !!status && (isLeaving() || (done() && !status.open && !shown)),
})"""


def _key_for(ticket: str, taste: Taste, run_dir: Path) -> str:
    """Returns the key that prefers the clip with the greater taste. A judging has an archive of its own."""
    for archive in map(Archive, run_dir.rglob(ARCHIVE_FILE)):
        for query_id in (x for x in archive.sizes() if ticket.startswith(key_of(x))):
            clips = AnswerBook(archive, "pairs").query(query_id).open()
            first, second = (taste(clip.observations[1:].T).mean() for clip in clips)
            return "ArrowLeft" if (first > second) == ticket.endswith("a") else "ArrowRight"
    raise LookupError(f"No archive of {run_dir} has the query {ticket}.")


def _sit(page: Page, process: subprocess.Popen[str], taste: Taste, run_dir: Path) -> dict[str, Any]:
    """Answers until the command asks no more, and returns where the time went, in seconds."""
    answers, answering, waits, breaks = 0, 0.0, list[float](), list[float]()
    began = free = time.monotonic()
    left: float | None = began
    while process.poll() is None and not (screen := page.evaluate(_SCREEN))["over"]:
        now = time.monotonic()
        if not screen["id"]:
            left = left or (now if screen["breakSeconds"] >= LEAVING_SECONDS else None)
            page.mouse.move(now % 100, 0)  # A page that has been idle for long takes no pair.
            page.wait_for_timeout(500 if left else 50)
            continue
        waits.append((left or now) - free)
        breaks += [now - left] if left else []
        key = _key_for(screen["id"], taste, run_dir)
        page.wait_for_timeout(1000 * max(now + ANSWER_SECONDS - time.monotonic(), 0))
        expect(page.locator("#pair")).to_have_attribute("data-ready", "true", timeout=60_000)
        page.keyboard.press(key)
        answers, answering, free, left = answers + 1, answering + ANSWER_SECONDS, now + ANSWER_SECONDS, None
        while page.evaluate(_SCREEN)["id"] == screen["id"] and process.poll() is None:
            page.wait_for_timeout(10)
    before_first, *breaks = breaks
    return {
        "answers": answers,
        "answering_s": answering,
        "waited_s": sum(waits),
        "share_waited": sum(waits) / (sum(waits) + answering),
        "longest_wait_s": max(waits),
        "before_first_pair_s": before_first,
        "breaks_s": breaks,
        "share_waited_with_breaks": (sum(waits) + sum(breaks)) / (sum(waits) + sum(breaks) + answering),
    }


def _mean_tastes(run_dir: Path, tastes: dict[str, Taste]) -> dict[str, float]:
    """Returns each taste's mean over the steps of three episodes of the run's agent."""
    agent, seen = prefrl.load_agent(run_dir), []
    with closing(prefrl.make_env(run_dir)) as env:
        for seed in range(3):
            observation, over = env.reset(seed=seed)[0], False
            while not over:
                observation, _, _, over, _ = env.step(agent.predict(observation, deterministic=True)[0])
                seen.append(observation)
    return {name: float(taste(np.transpose(seen)).mean()) for name, taste in tastes.items()}


def afternoon(page: Page, run_dir: Path, behaviour: str, labels: list[int], more: list[str]) -> dict[str, Any]:
    """`labels` are the answers for teaching, judging and correcting. `more` goes to both commands that train."""
    tastes = {"taught": BEHAVIOURS[behaviour].taste, "corrected": CORRECTIONS[behaviour]}
    task = f"env=gym env.id=experiments.behaviours:{behaviour}-v0 env.has_reward=false teacher=human teacher.port=0"
    commands = {
        "train": ([*task.split(), f"run_dir={run_dir}", *more], "taught"),
        "judge": ([str(run_dir), "--json"], "taught"),
        "teach": ([str(run_dir), *more], "corrected"),
    }
    figures: dict[str, Any] = {"behaviour": behaviour, "labels": labels, "overrides": more}
    for (name, (words, wanted)), count in zip(commands.items(), labels, strict=True):
        started = time.monotonic()
        with ThreadPoolExecutor(1) as pool, linked(name, *words, f"labels={count}") as (process, link):
            output = pool.submit(list, process.stdout or ())
            page.goto(link)
            figures[name] = _sit(page, process, tastes[wanted], run_dir)
            page.goto("about:blank")
            print(*(lines := output.result()), sep="", flush=True)
            if process.wait():
                raise RuntimeError(f"prefrl {name} has failed.")
        figures[name]["wall_s"] = time.monotonic() - started
        if name == "judge":
            figures[name]["advice"] = json.loads(next(x for x in lines if x.startswith("{")))["advice"]
        else:
            figures[name]["mean_taste"] = _mean_tastes(run_dir, tastes)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=["kinds", "afternoon"], default="kinds")
    parser.add_argument("overrides", nargs="*", help="for the afternoon's training, as in steps=4096")
    parser.add_argument("--behaviour", choices=CORRECTIONS, default="CheetahBackwards")
    parser.add_argument("--labels", nargs=3, type=int, default=[100, 40, 30], metavar=("TRAIN", "JUDGE", "TEACH"))
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        if args.study == "kinds":
            write("in_browser", kinds(tab, Path(temporary)))
        else:
            write("afternoon", afternoon(tab, Path(temporary, "run"), args.behaviour, args.labels, args.overrides))
