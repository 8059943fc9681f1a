import csv
import io
import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from PIL import Image

from prefrl.config.compose import compose
from prefrl.report.exhibits import exhibit
from prefrl.report.figures import encoded, styles, task_figures
from prefrl.report.groups import grouped
from prefrl.report.statistics import (
    aggregates,
    curves,
    improvement,
    interquartile_mean,
    mean_with_interval,
    not_normalised,
)
from prefrl.report.stored import read_runs
from prefrl.runs.directory import RUN_FORMAT, Origin, write_config, write_summary
from prefrl.runs.planning import plan
from tests import tiny, toys
from tests.browser import launched, page_at, until
from tests.runs.test_resuming import stop
from tests.teachers.endpoint import endpoint, judging


def stored(final, start=0.0, seed=0, settings=None, **choices):
    """A finished run, without the training."""
    folder = Path("sweep", str(len(list(Path().glob("sweep/*")))))
    folder.mkdir(parents=True)
    write_config(
        folder, toys.settings({"seed": seed, **(settings or {})}, **choices), Origin({}, {}, [], None, "", ["teacher"])
    )
    lines = [{"steps": 10, "labels": 5, "true_return": start}, {"steps": 20, "labels": 9, "true_return": final}]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "summary.json").write_text(json.dumps({**RUN_FORMAT, **lines[-1], "untrained_return": start}))


@pytest.fixture
def sweep():
    for env, start, best in (("cartpole", 20, 120), ("pendulum", -1200, -200)):
        stored(best, start, env=env, reward="true")
        for seed, share in enumerate((0.5, 0.7) if env == "cartpole" else (0.1, 2.0)):
            stored(start + share * (best - start), seed=seed, env=env)
            stored(start, seed=seed, env=env, teacher="mistake")
    stored(7, env="cartpole", settings={"steps": 5})
    return grouped(read_runs([Path("sweep")]))


def test_seeds_are_grouped_and_settings_named_by_what_differs(sweep):
    assert sorted((x.label, len(x.runs)) for x in sweep if x.task == "Pendulum-v1") == [
        ("reward=true", 1),
        ("teacher.mistake=0.0", 2),
        ("teacher.mistake=0.1", 2),
    ]


def test_returns_are_normalised_by_the_matching_baseline_and_pooled_over_tasks(sweep):
    rows = {row.label: row for row in aggregates(sweep)}
    assert rows.keys() == {"teacher.mistake=0.0", "teacher.mistake=0.1"}  # Five steps have no baseline.
    oracle = rows["teacher.mistake=0.0"]
    assert (oracle.score, oracle.runs, rows["teacher.mistake=0.1"].score) == (pytest.approx(0.6), 4, 0)
    assert oracle.low < 0.6 < oracle.high


@pytest.mark.slow
@examples(max_examples=15)
@given(
    st.sets(
        st.sampled_from(["agent.gamma", "agent.learning_rate", "steps", "teacher.mistake", "labels"]),
        min_size=1,
        max_size=2,
    ),
    st.randoms(),
)
def test_each_setting_is_normalised_by_its_own_baseline_in_any_order_of_folders(keys, random):
    shutil.rmtree("sweep", ignore_errors=True)
    values = {"agent.gamma": (0.9, 0.99), "agent.learning_rate": (1e-4, 3e-3), "steps": (100, 200)}
    values |= {"teacher.mistake": (0.0, 0.2), "labels": (10, 20)}
    cells = [dict(zip(sorted(keys), own, strict=True)) for own in itertools.product(*map(values.get, sorted(keys)))]
    jobs = list(itertools.product(cells, ("mlp", "true"), range(random.randint(1, 3))))
    for number, (cell, reward, seed) in enumerate(random.sample(jobs, len(jobs))):
        typed = {**cell, "seed": seed, "eval.episodes": random.choice([5, 9]), "run_dir": f"sweep/{number}"}
        planned = plan(compose({"env": "pendulum", "reward": reward}, typed))
        planned.directory.mkdir(parents=True)
        write_config(planned.directory, planned.settings, planned.origin)
        returns = {"untrained_return": -10, "true_return": random.uniform(1, 99)}
        write_summary(planned.directory, {**returns, "cell": cell, "reward": reward})

    folders, expected = list(Path("sweep").iterdir()), {}
    summaries = [json.loads((folder / "summary.json").read_text()) for folder in folders]
    for cell in cells:
        learned, true = (
            np.mean([x["true_return"] for x in summaries if (x["cell"], x["reward"]) == (cell, reward)])
            for reward in ("mlp", "true")
        )
        expected[frozenset(f"{key}={value}" for key, value in cell.items())] = (learned + 10) / (true + 10)
    rows = aggregates(grouped(read_runs(random.sample(folders, len(folders)))))
    assert {frozenset(row.label.split()): row.score for row in rows} == pytest.approx(expected)


def test_a_setting_without_its_own_baseline_is_named_and_not_normalised(cli):
    for reward, gamma in (("true", 0.9), ("mlp", 0.9), ("mlp", 0.8)):
        stored(
            10,
            settings={"agent": {**compose({"env": "pendulum"}).values["agent"], "gamma": gamma}},
            env="pendulum",
            reward=reward,
        )
    groups = grouped(read_runs([Path("sweep")]))
    assert [row.label for row in aggregates(groups)] == ["agent.gamma=0.9"]
    (sentence,) = not_normalised(groups)
    assert "“agent.gamma=0.8” on Pendulum-v1 is not normalised: no finished run with reward=true has its" in sentence
    assert sentence in cli("report sweep --clips 0")[1] and sentence in Path("sweep/report.html").read_text()


def test_settings_are_named_by_what_was_typed():
    for number, (method, labels) in enumerate(itertools.product(("plain", "pebble"), (10, 20))):
        planned = plan(compose({"env": "pendulum", "method": method}, {"labels": labels, "run_dir": f"sweep/{number}"}))
        planned.directory.mkdir(parents=True)
        write_config(planned.directory, planned.settings, planned.origin)
    labels = [x.label for x in grouped(read_runs([Path("sweep")]))]
    assert labels == [f"method={method} labels={count}" for method in ("plain", "pebble") for count in (10, 20)]


def test_a_further_variant_of_one_task_leaves_a_setting_pooled_over_tasks():
    jobs = [(env, reward, 8) for env in ("cartpole", "pendulum") for reward in ("mlp", "true")]
    for number, (env, reward, labels) in enumerate([*jobs, ("cartpole", "mlp", 16)]):
        planned = plan(compose({"env": env, "reward": reward}, {"labels": labels, "run_dir": f"sweep/{number}"}))
        planned.directory.mkdir(parents=True)
        write_config(planned.directory, planned.settings, planned.origin)
        write_summary(planned.directory, {"untrained_return": 0, "true_return": 1})
    rows = aggregates(grouped(read_runs([Path("sweep")])))
    assert [(row.label, len(row.tasks)) for row in rows] == [("labels=8", 2), ("labels=16", 1)]


def test_a_legend_never_takes_the_room_of_its_plot_and_marks_are_measurements():
    for seed in range(12):
        stored(seed, settings={"labels_from": f"{'a long path/' * 9}{seed}", "labels": seed}, env="pendulum")
    groups = grouped(read_runs([Path("sweep")]))
    figure = task_figures(groups, styles(groups))["true_return"]
    height = float(re.search(rb'height="([\d.]+)pt"', encoded(figure, "svg", legend=True))[1]) / 72
    assert figure.axes[0].get_position().height > 0.6 and height > figure.get_figheight() + 1
    assert {tuple(line.get_xdata()) for line in figure.axes[0].lines} == {(10, 20), (20,)}


@pytest.mark.slow
def test_a_models_replies_stand_beside_its_frames_and_every_label_is_counted(train, cli):
    def reply(request):
        odd = {1: "Hard <to> say.", 2: "Hard <to> say.", 3: "Answer: unsure"}
        return odd.get(len(server.requests)) or judging(lambda frames: np.mean(toys.places(frames)))(request)

    config = {"env.horizon": 30, "env.on_end": "reset", "fragment_length": 4}  # A banner would hide the places.
    config |= {"labels_from": train(toys.Corridor, config, labels=5).run_dir, "teacher.concurrency": 1}
    with endpoint(reply) as server:
        config |= {"teacher.base_url": server.url, "teacher.model": "judge"}
        train(toys.Corridor, config, teacher="model", run_dir="run")
    shown = exhibit(*read_runs([Path("run")]))
    assert [x.outcome[:12] for x in shown.judgements] == ["Its label is"] * 3 + ["It is a skip", "It got no ve"]
    for judgement in shown.judgements[:3]:
        a, b = (
            np.mean(toys.places(np.split(np.array(Image.open(io.BytesIO(x))), 4, axis=1))) for x in judgement.strips
        )
        verdict = judgement.replies[0].text.split()[-1]
        assert verdict in judgement.outcome and (verdict == "tie" or (a > b) == (verdict == "A"))
    assert cli("report run")[0] == 0
    page = Path("run/report.html").read_text()
    assert re.search(r"12 from the teacher \(\d+ ties?, 1 skip\); 5 imported from", page)
    assert "14 replies, of which 2 had no verdict" in page and "Hard &lt;to&gt; say." in page
    assert not re.search("[Tt]he model", page)


@pytest.mark.slow
def test_each_sentence_under_a_disputed_pair_is_true_of_it(train, cli):
    run_dir = train(
        "pendulum", labels=0, config={"labels_from": train("pendulum", teacher=lambda a, b: 0.2).run_dir}
    ).run_dir
    assert cli(f"report {run_dir}")[0] == 0
    pattern = r"An imported label prefers the left, at 80%.\s+The reward model (\w+): it gives the left ([\d.]+)%"
    found = re.findall(pattern, (run_dir / "report.html").read_text())
    assert len(found) == 3 and all((word == "agrees") == (float(share) >= 50) for word, share in found)


def test_a_text_agent_that_was_never_trained_is_not_shown_as_after(train):
    Path("prompts.txt").write_text("One\nTwo\n")
    config = {"env.model": tiny.save("model"), "env.prompts": "prompts.txt", "env.reply_tokens": 4}
    result = train("prompts", config, agent="rloo", teacher=lambda first, second: None)
    before, after, *_ = exhibit(*read_runs([result.run_dir])).agent
    assert before.messages == after.messages and "has not been trained" in after.caption
    assert result.summary["held_out_prompts"] == 0


def test_statistics_match_literal_values():
    assert interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -50])) == 3.5
    assert mean_with_interval([1.0, 3.0]) == (2, 1, 3)


def test_papers_get_figures_and_a_tidy_table(sweep, cli):
    assert cli("report sweep --clips 0 --figures paper")[0] == 0
    assert Path("paper/aggregate.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in Path("paper/pendulum-v1-return_against_labels.svg").read_text()
    rows = list(csv.DictReader(Path("paper/metrics.csv").read_text().splitlines()))
    assert [x["value"] for x in rows if x["metric"] == "final_true_return" and x["setting"] == "reward=true"] == [
        "120",
        "-200",
    ]


@pytest.mark.slow
def test_the_report_stands_alone_and_its_clips_play(train, cli):
    config = {"env.horizon": 30, "fragment_length": 6, "env.has_reward": False}
    run_dir = train(toys.Corridor, config, teacher=lambda a, b: a.actions.sum() > b.actions.sum()).run_dir
    assert cli(f"report {run_dir} -o alone.html")[0] == 0
    shutil.rmtree(run_dir)
    address, window = Path("alone.html").resolve().as_uri(), {"width": 360, "height": 5000}
    with launched("chromium") as browser, page_at(browser, address, viewport=window) as page:
        until(page, "[...document.querySelectorAll('video')].filter((video) => video.currentTime > 0).length == 8")
        assert page.locator("h4").all_inner_texts() == [
            "The agent before and after",
            "Best by the reward model",
            "Worst by the reward model",
            "What the reward depends on",
            "Labels that the reward model finds least likely",
        ]
        returns = [float(x.split()[-1]) for x in page.locator(".three figcaption").all_inner_texts()]
        assert returns[0] == max(returns) > min(returns) == returns[3]
        assert page.evaluate("[...document.images].every((x) => x.naturalWidth) && document.images.length") >= 4
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.slow
def test_a_task_that_cannot_be_drawn_still_gets_its_curves(train, cli):
    run_dir = train(toys.Match).run_dir
    assert cli(f"report {run_dir}")[0] == 0
    page = (run_dir / "report.html").read_text()
    assert "The agent cannot be shown" in page
    assert 'alt="true return"' in page


@pytest.mark.parametrize(("line", "cause"), [("nowhere", "not a run directory"), (". -o x.pdf", "x.html")])
def test_mistakes_are_named(line, cause, cli):
    status, _, error = cli(f"report {line}")
    assert (status, cause in error) == (2, True)


class Flickering(toys.Corridor):
    """Fails to draw once, as pygame does for a thing that is far off the screen."""

    pictures = 0

    def render(self):
        Flickering.pictures += 1
        if Flickering.pictures == 5:
            raise OverflowError("too far")
        return super().render()


@pytest.mark.slow
def test_a_clip_that_cannot_be_drawn_costs_only_that_clip(train):
    config = {"env.horizon": 30, "fragment_length": 6, "env.has_reward": False}
    (run,) = read_runs([train(Flickering, config, teacher=lambda a, b: 1).run_dir])
    before, after = exhibit(run).agent
    assert (before.video, before.fault, after.caption) == (None, "OverflowError: too far", "After training")
    assert after.video


def test_curves_go_on_past_a_stopped_seed_and_a_seed_counts_once(cli):
    for seed, final in ((0, 10), (1, 30), (1, 30)):
        stored(final, seed=seed, env="pendulum")
    stored(99, start=6, seed=2, env="pendulum")
    Path("sweep/3/summary.json").unlink()
    Path("sweep/3/metrics.jsonl").write_text(Path("sweep/3/metrics.jsonl").read_text().splitlines()[0])
    (group,) = grouped(read_runs([Path("sweep")]))
    steps, values = curves(group, "true_return")
    assert (steps[-1], *mean_with_interval(values)[0][[0, -1]]) == (20, 2, 20)
    axes = task_figures([group], styles([group]))["true_return"].axes[0]
    assert [x.get_text() for x in axes.texts] == ["n=2"]
    assert cli("report sweep --clips 0")[0] == 0
    assert "repeats seed 1" in Path("sweep/report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("rounds", "caption"), [(1, "has not been trained"), (2, "the run is unfinished")])
def test_an_unfinished_run_shows_its_latest_figures_and_says_what_it_is(rounds, caption, train, cli):
    stop(train, toys.Corridor, {"env.horizon": 8, "fragment_length": 4}, rounds)
    assert cli("report run")[0] == 0
    page = Path("run/report.html").read_text()
    assert caption in page and "so far, in training" in page and f"<td>{64 * rounds}\n" in page
    assert "After training" not in page and f"at {64 * rounds} of 256 steps and" in page and "of 12 labels" in page


def test_figures_have_labelled_axes_and_lines_that_differ_without_colour(sweep):
    groups = [x for x in sweep if x.task == "Pendulum-v1"]
    for figure in task_figures(groups, styles(sweep)).values():
        assert figure.axes[0].get_xlabel() and figure.axes[0].get_ylabel()
    looks = styles(sweep).values()
    assert len({str(x["linestyle"]) for x in looks}) == len({x["marker"] for x in looks}) == len(looks)


def test_a_name_that_looks_like_a_formula_stays_text(cli):
    stored(1, env="pendulum")
    Path("sweep/0").rename("=1+1")
    assert cli("report =1+1 --clips 0 --figures paper")[0] == 0
    assert {x["run"] for x in csv.DictReader(Path("paper/metrics.csv").read_text().splitlines())} == {"'=1+1"}


@pytest.mark.slow
def test_a_job_does_not_inherit_the_peak_memory_of_the_last(train):
    greedy = train(toys.Match, callbacks=[lambda run: {"sum": np.ones(300_000_000, np.uint8).sum()}])
    assert train(toys.Match).summary["peak_rss_bytes"] < greedy.summary["peak_rss_bytes"] - 200_000_000


def test_a_papers_tables_have_each_result_and_the_chance_of_improving(sweep, cli):
    stored(1, env="cartpole", teacher="mistake", seed=2, settings={"labels_from": "=50%_of_$x"})
    assert cli("report sweep --clips 0 --figures paper")[0] == 0
    results, chances = (
        list(csv.DictReader(Path(f"paper/{x}.csv").read_text().splitlines())) for x in ("results", "improvement")
    )
    own = next(x for x in results if x["task"] == "Pendulum-v1" and x["setting"] == "teacher.mistake=0.0")
    assert [float(own[key]) for key in ("seeds", "true_return", "low", "high")] == [2, -150, -1100, 800]
    over = {(x["setting"], x["over"]): float(x["probability"]) for x in chances}
    assert (over["teacher.mistake=0.0", "reward=true"], over["reward=true", "teacher.mistake=0.0"]) == (0.5, 0.5)
    assert r"=50\%\_of\_\$x" in Path("paper/results.tex").read_text()


def test_the_chance_of_improving_counts_ties_half_and_weighs_tasks_alike():
    assert improvement([([1, 3], [1, 2]), ([5], [0, 0, 0])])[0] == (2.5 / 4 + 1) / 2
