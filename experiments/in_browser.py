"""Teaches env=demo by each kind of answer in Chromium: python -m experiments.in_browser. All labels are scripted.

The script sees only the videos on the page, and answers by keys. Half way, the run is killed and then resumed.
It needs the `dev` extra and Chromium.
"""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Page, expect, sync_playwright

import prefrl
from experiments.record import write
from experiments.teaching import serving
from prefrl.feedback.sources import open_comparisons
from prefrl.runs.directory import read_summary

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
    keys = np.argsort(distances)[:-1] + 1 if kind == "ranking" else [5 - min(int(distances[0] / 0.45), 4)]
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        write(
            "in_browser", {x: [taught(tab, x, seed, Path(folder, f"{x}{seed}")) for seed in range(3)] for x in LABELS}
        )
