import itertools
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from gymnasium import spaces

import prefrl
from prefrl.config.compose import CONFIGS, compose
from prefrl.config.defaults import DERIVED, Facts, derive
from prefrl.config.keys import leaves, within
from prefrl.runs.directory import read_run
from tests import toys

ARM = Facts(
    actions=spaces.Box(-1, 1, (4,)),
    observations=spaces.Box(-1, 1, (10,)),
    observation_bytes=40,
    pictures=False,
    game=False,
    dark=False,
    longest=200,
    num_envs=16,
)
SMALL = {"env.num_envs": 2, "eval.episodes": 1, "progress": False}


@pytest.mark.parametrize(
    ("facts", "agent"),
    [
        ({}, "sac"),
        ({"actions": spaces.Discrete(3)}, "qlambda"),
        ({"actions": spaces.Discrete(3), "masks": True}, "ppo"),
        ({"actions": spaces.MultiDiscrete([2, 2])}, "ppo"),
        ({"pictures": True}, "ppo"),
    ],
)
def test_the_agent_follows_from_the_spaces(facts, agent):
    assert derive(replace(ARM, **facts), {}, None).agent == agent


@pytest.mark.parametrize(
    ("facts", "gamma"), [({}, 0.995), ({"longest": 5}, 0.95), ({"longest": None}, 0.999), ({"terminates": True}, 0.99)]
)
def test_the_discount_follows_from_the_episodes(facts, gamma):
    assert derive(replace(ARM, **facts), {}, None).values["agent.gamma"] == gamma


@pytest.mark.parametrize(("longest", "steps"), [(None, 200_000), (100, 200_000), (800, 320_000), (10**6, 400_000)])
def test_long_episodes_that_can_end_get_more_steps_of_choices(longest, steps):
    task = replace(ARM, actions=spaces.Discrete(4), terminates=True, longest=longest)
    assert derive(task, {}, None).values["steps"] == steps


def test_a_slow_simulator_gets_fewer_steps_and_more_updates_unless_there_are_cores_for_it():
    fast, slow, shared = (
        derive(replace(ARM, step_seconds=seconds, cpus=cpus), {}, None).values
        for seconds, cpus in ((1e-4, 1), (8e-3, 1), (8e-3, 16))
    )
    assert (fast["steps"], slow["steps"], shared) == (240_000, 50_000, fast)
    assert slow["agent.gradient_steps"] > 2 * fast["agent.gradient_steps"]


def test_every_derived_key_is_one_that_files_can_take_back():
    for dark, started, agent, reward in itertools.product(
        (True, False), (True, False), ("ppo", "sac", "qlambda"), ("cnn", "true")
    ):
        options = {"agent": agent, "reward": reward, "learner": "robust"}
        assert derive(replace(ARM, game=dark, dark=dark, started=started), options, None).values.keys() <= DERIVED


@pytest.mark.parametrize(
    ("choices", "typed", "closed"),
    [
        ({}, {"steps": 200_000}, {"steps"}),
        ({}, {"agent.gamma": 0.98}, {"agent.gamma"}),
        ({}, {"agent.n_steps": 128}, {"agent", "agent.n_steps"}),
        ({}, {"agent.batch_size": 64, "agent.policy_kwargs.net_arch": [8]}, {"agent.policy_kwargs.net_arch"}),
        ({}, {"agent.policy_kwargs.net_arch": {"pi": [8], "vf": [8]}}, {"agent"}),
        ({"agent": "ppo"}, {}, {"agent"}),
        ({"env": "pendulum"}, {}, {"steps"}),
        ({"method": "prefppo"}, {}, {"agent", "window", "reward.priority"}),
    ],
)
def test_what_a_user_or_a_file_sets_is_not_derived_even_if_it_is_the_usual_value(choices, typed, closed):
    assert {"agent", *DERIVED} - compose({"env": "gym", **choices}, typed).open_keys == closed


def test_a_run_says_and_stores_what_it_derives_and_keeps_it_when_it_is_extended(cli, caplog):
    line = "train env=gym env.id=Pendulum-v1 env.num_envs=2 labels=4 eval.episodes=0 run_dir=run"
    printed = cli(f"{line} steps=64")[1]
    first, origin = read_run(Path("run"))
    assert "agent=sac: the actions" in printed and "agent.gamma=0.995: " in printed and "steps=" not in printed
    assert (origin.choices["agent"], first.agent.gamma, first.fragment_length) == ("sac", 0.995, 25)
    assert cli(f"{line} steps=80_000 callbacks=[{__name__}.stop]")[0] == 0
    assert read_run(Path("run"))[0].agent == first.agent and "would differ" not in caplog.text


def stop(run):
    run.stop()


def test_an_interpolation_sees_the_derived_value():
    run = prefrl.train(toys.Match, steps=64, labels=4, config={**SMALL, "max_pending": "${round_steps}"})
    assert read_run(run.run_dir)[0].max_pending == 1_024


def test_the_true_reward_has_no_say_unless_it_is_the_baseline():
    def settings(size, **own):
        config = {**SMALL, "env.kwargs": {"horizon": 8, "reward": size}}
        return read_run(prefrl.train(toys.Counter, steps=32, labels=2, config=config, **own).run_dir)[0]

    assert settings(1.0).as_dict() | {"env": None, "run_dir": None} == settings(1000.0).as_dict() | {
        "env": None,
        "run_dir": None,
    }
    assert settings(1000.0, reward="true").reward.gain == 1e-4


def test_a_key_of_an_agent_that_may_be_derived_asks_for_its_name(cli):
    assert "Add agent=sac." in cli("train env=pendulum agent.tau=0.1")[2]
    assert "Add feedback=pairs or feedback=strength." in cli("train env=pendulum feedback=rating feedback.keep=true")[2]


@pytest.mark.parametrize(("key", "said"), [("batch_size", "agent=sac: "), ("n_steps", "agent=ppo: agent.n_steps is")])
def test_only_a_key_of_ppo_changes_the_agent_and_the_run_says_so(key, said, cli):
    assert said in cli(f"train env=pendulum steps=64 labels=2 env.num_envs=2 eval.episodes=0 agent.{key}=16")[1]


def test_the_tasks_keep_few_tuned_values():
    """Budgets and evaluations are not tuned, nor are the published sizes of pong_paper."""
    tuned = []
    for path in set(CONFIGS.glob("env/*.yaml")) - {CONFIGS / "env/pong_paper.yaml"}:
        own = leaves(yaml.safe_load(path.read_bytes()))
        tuned += [key for key in own if not within(key, ("defaults", "env", "steps", "labels", "eval", "checkpoint"))]
        tuned += [key for key in ("env.short_steps", "env.action_repeat") if own.get(key) not in (None, 1)]
    assert len(tuned) <= 50
