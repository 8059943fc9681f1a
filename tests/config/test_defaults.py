"""What a new run derives from its task."""

import time
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise

import prefrl
from prefrl import UsageError
from prefrl.config.compose import CONFIGS, compose, options
from prefrl.config.defaults import Facts
from prefrl.config.keys import GROUPS, leaves, within
from prefrl.config.resolving import resolve
from prefrl.config.sections import settings_of
from prefrl.runs.directory import read_run
from prefrl.targets import call, plain
from tests import toys

ARM = Facts(
    actions=spaces.Box(-1, 1, (4,)),
    observations=spaces.Box(-1, 1, (10,)),
    observation_bytes=40,
    plays=True,
    longest=200,
    num_envs=16,
)
CHOICES = {"actions": spaces.Discrete(4)}
GAME = {**CHOICES, "picture_side": 42, "game": True, "dark": True, "num_envs": 32, "longest": None}
SMALL = {"env.num_envs": 2, "eval.episodes": 1, "progress": False}


def resolved(typed=None, config_dir=None, **facts):
    """The settings by dotted key, and under `agent` that group's option."""
    typed = {"env": "gym", **(typed or {})}
    choices = {group: typed.pop(group) for group in GROUPS if group in typed}
    result = resolve(compose(choices, typed, config_dir=config_dir), replace(ARM, **facts))
    return leaves(plain(result.settings)) | {"agent": result.choices["agent"]}


def dry_run(env, capsys, config=None, **arguments):
    capsys.readouterr()
    prefrl.train(env, config={"dry_run": True, **(config or {})}, **arguments)
    return yaml.safe_load(capsys.readouterr().out)


def option(name, text):
    Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
    Path("mine", f"{name}.yaml").write_text(text)
    return Path("mine")


@pytest.mark.parametrize(
    ("typed", "facts", "agent", "algorithm"),
    [
        ({}, {}, "sac", "FastSAC"),
        ({}, CHOICES, "qlambda", "QLambda"),
        ({}, {**CHOICES, "masks": True}, "qlambda", "QLambda"),
        ({}, {"actions": spaces.MultiDiscrete([2, 2])}, "ppo", "PPO"),
        ({}, {"actions": spaces.MultiDiscrete([2, 2]), "masks": True}, "ppo", "MaskablePPO"),
        ({}, {**CHOICES, "masks": True, "start": "ppo"}, "ppo", "MaskablePPO"),
        ({"env": "pong"}, {**GAME, "start": "qlambda"}, "qlambda", "QLambda"),
        ({}, {"picture_side": 42}, "ppo", "PPO"),
        ({}, {"start": "custom", "start_target": "stable_baselines3.TD3"}, "custom", "TD3"),
        ({"agent": "custom"}, {"start": "custom", "start_target": "stable_baselines3.TD3"}, "custom", "TD3"),
        ({"rollouts": "ray"}, {}, "sac", "FastSAC"),
        ({"agent.n_steps": 5, "agent.use_sde": True, "agent.buffer_size": 99}, {}, "sac", "FastSAC"),
        ({"env": "ant"}, {}, "ppo", "PPO"),
    ],
)
def test_the_agent_follows_from_the_task_and_from_no_other_key(typed, facts, agent, algorithm):
    settings = resolved(typed, **facts)
    assert (settings["agent"], settings["agent._target_"].rpartition(".")[2]) == (agent, algorithm)


@pytest.mark.parametrize(
    ("typed", "facts", "message"),
    [
        ({"agent.n_epochs": 3}, {}, "gets agent=sac, which has no setting 'agent.n_epochs'. Add agent=ppo.$"),
        ({"agent.n_steps": 64}, CHOICES, "gets agent=qlambda, which has no setting 'agent.n_steps'. Add agent=ppo. If"),
        ({"agent": "ppo", "agent.buffer_size": 99}, {}, "agent=ppo has no setting 'agent.buffer_size'. Add agent=sac."),
    ],
)
def test_another_agents_key_is_refused_with_the_remedy(typed, facts, message):
    with pytest.raises(UsageError, match=message):
        resolved(typed, **facts)


def test_a_command_line_gets_that_remedy_too(cli):
    assert "Add agent=ppo." in cli("train env=pendulum agent.clip_range=0.1")[2]
    assert "Add feedback=pairs or feedback=strength." in cli("train env=pendulum feedback=rating feedback.keep=true")[2]


@pytest.mark.parametrize(
    ("facts", "gammas"),
    [
        ({}, [0.9848, 0.995]),
        ({"longest": 5}, [0.95, None]),
        ({"longest": None}, [0.99, 0.999]),
        ({"terminates": True}, [0.99, None]),
    ],
)
def test_the_discount_follows_from_the_episodes(facts, gammas):
    assert [resolved(**facts)[key] for key in ("agent.gamma", "agent.max_gamma")] == gammas
    assert resolved({"agent.gamma": 0.9}, **facts)["agent.max_gamma"] is None


@pytest.mark.parametrize(
    ("longest", "lengths", "steps"),
    [
        (None, (), 200_000),
        (100, (9, 20, 31), 200_000),
        (800, (9, 20, 31), 320_000),
        (10**6, (9, 20, 31), 400_000),
        (1_000, (1,) * 20, 200_000),
        (1_000, (30,) * 20, 200_000),
        (1_000, (1, 1, 2, 3), 200_000),
    ],
)
def test_only_episodes_that_skill_can_lengthen_get_more_steps_of_choices(longest, lengths, steps):
    assert resolved(**CHOICES, terminates=True, longest=longest, lengths=lengths)["steps"] == steps


@pytest.mark.parametrize("typed", [{}, {"env": "pendulum"}, {"agent": "ppo"}, {"agent": "qlambda"}], ids=str)
def test_thousands_of_environments_each_play_whole_episodes_for_no_more_updates(typed):
    facts = CHOICES if "qlambda" in typed.values() else {}
    few, many = resolved({**typed, "steps": "auto"}, **facts), resolved(typed, **facts, num_envs=4_096)
    assert many["steps"] / 4_096 >= 5 * ARM.longest and 30 <= many["steps"] / many["round_steps"] <= 50
    assert min(many["warmup_steps"], many["window"]) / 4_096 >= many["fragment_length"]
    if many["agent"] == "ppo":
        assert many["steps"] / (4_096 * many["agent.n_steps"]) >= 50
    else:
        updates = [
            x["steps"] / n / x["agent.train_freq"] * x["agent.gradient_steps"] for x, n in ((few, 16), (many, 4_096))
        ]
        assert updates[1] == pytest.approx(updates[0], rel=0.01) and many["agent.buffer_size"] / 4_096 >= ARM.longest
    assert resolved({**typed, "steps": 9_000}, **facts, num_envs=4_096)["steps"] == 9_000


@pytest.mark.parametrize(
    ("typed", "facts"), [({}, {}), ({}, CHOICES), ({"agent": "dqn"}, CHOICES), ({"env": "pong_sticky"}, GAME)]
)
def test_rarer_turns_of_updates_keep_the_updates_per_step(typed, facts):
    usual, rare = resolved(typed, **facts), resolved({**typed, "agent.train_freq": 64}, **facts)
    assert rare["agent.gradient_steps"] / 64 == usual["agent.gradient_steps"] / usual["agent.train_freq"]


def test_a_short_run_makes_more_updates_and_begins_them_in_time():
    usual, short, ppo = resolved(), resolved({"steps": 2_400}), resolved({"steps": 4_096, "agent": "ppo"})
    assert (short["agent.gradient_steps"], short["agent.learning_starts"]) == (4 * usual["agent.gradient_steps"], 600)
    assert resolved({"steps": 800})["agent.gradient_steps"] == usual["agent.gradient_steps"]
    assert ppo["agent.n_steps"] == 32


@pytest.mark.parametrize(
    ("typed", "facts"), [({"agent": "sac", "env": "dmc"}, {}), ({"agent": "qlambda", "env": "breakout"}, GAME)]
)
def test_an_option_that_only_renames_another_gets_its_rules_and_tunings(typed, facts):
    folder = option("agent/mine", f"defaults: [{typed['agent']}, _self_]\n")
    assert resolved({**typed, "agent": "mine"}, folder, **facts) == resolved(typed, **facts) | {"agent": "mine"}


def test_what_the_users_files_set_wins_over_our_rules_and_tunings():
    option("agent/mine", "defaults: [ppo, _self_]\nn_steps: 7\n")
    folder = option("env/game", "# @package _global_\ndefaults: [atari, _self_]\nreward: {scale: 0.5}\nsteps: 99\n")
    settings = resolved({"env": "game", "agent": "mine"}, folder, **GAME)
    assert [settings[key] for key in ("agent.n_steps", "reward.scale", "steps", "agent.n_epochs")] == [7, 0.5, 99, 4]


class Farsighted(SAC):
    @staticmethod
    def defaults(facts):
        return {"gamma": 1 - 0.1 / facts.longest, "target_entropy": -facts.actions.shape[0] / 2, "steps": 50_000}


def test_a_subclass_inherits_the_rules_and_may_add_to_them():
    named = {"agent._target_": f"{__name__}.Farsighted"}
    added = {"agent.gamma": 0.9995, "agent.max_gamma": 0.995, "agent.target_entropy": -2.0, "steps": 50_000}
    assert resolved(named) == resolved({**added, "agent": "sac"}) | named
    assert resolved({**named, "agent.target_entropy": -1})["agent.target_entropy"] == -1


def test_a_class_under_one_of_our_options_gets_that_options_rules():
    named = {"agent._target_": "sb3_contrib.TQC"}
    assert resolved({"agent": "sac", **named}) == resolved() | named


def test_auto_asks_for_the_rule_but_is_sacs_own_word_for_its_entropy():
    settings = resolved({"env": "pendulum", "steps": "auto", "agent.ent_coef": "auto"})
    assert (settings["steps"], settings["agent.ent_coef"], resolved()["agent.ent_coef"]) == (
        300_000,
        "auto",
        "auto_0.02",
    )
    with pytest.raises(UsageError, match="labels should be a valid integer; got 'auto'"):
        resolved({"labels": "auto"})


def test_an_evaluation_is_bounded_by_the_steps_unless_its_episodes_are_given():
    assert [resolved(typed)["eval.steps"] for typed in ({"steps": 900}, {"eval.episodes": 100})] == [900, None]


def test_an_interpolation_sees_the_derived_value():
    settings = resolved({"max_pending": "${round_steps}", "reward.discount": "${agent.gamma}"})
    assert (settings["max_pending"], settings["reward.discount"]) == (7_500, 0.9848)


def test_recorded_frames_of_a_game_get_its_reward_network():
    facts = replace(ARM, **GAME, plays=False)
    fitted = resolve(compose({"reward": "cnn"}, command="fit"), facts).settings
    assert fitted.reward == resolve(compose({"env": "breakout"}), facts).settings.reward
    assert (
        fitted.reward != resolve(compose({"reward": "cnn"}, command="fit"), replace(facts, dark=False)).settings.reward
    )


@pytest.mark.parametrize("agent", sorted({*options("agent")} - {"auto"}))
def test_every_auto_of_an_agents_file_has_a_rule(agent):
    left = {key for key, value in resolved({"agent": agent}).items() if value == "auto"}
    assert left == {"device", "precision"}


def test_a_dry_run_prints_what_the_run_then_stores_and_writes_nothing(cli, tmp_path):
    line = "train env=gym env.id=Pendulum-v1 env.num_envs=2 steps=64 labels=2 eval.episodes=0 run_dir=run"
    status, printed, _ = cli(f"{line} dry_run=true")
    assert cli(f"{line} dry_run=true -m seed=1,2")[1].count("gamma: 0.9848  # it starts by looking") == 2
    assert status == 0 and not list(tmp_path.iterdir())
    assert "agent:  # sac: the actions are continuous" in printed
    said = cli(line)[1]
    assert "agent=sac: the actions" in said and "agent.gamma=0.9848: " in said and "steps=" not in said
    stored, origin = read_run(Path("run"))
    assert settings_of(yaml.safe_load(printed)) == stored and origin.choices["agent"] == "sac"
    assert settings_of(yaml.safe_load(cli("resume run dry_run=true")[1])) == stored


@pytest.mark.slow
def test_a_run_keeps_what_it_has_derived_when_it_is_extended(cli, caplog):
    line = "train env=gym env.id=Pendulum-v1 env.num_envs=2 labels=4 eval.episodes=0 run_dir=run"
    cli(f"{line} steps=64")
    first = read_run(Path("run"))[0]
    assert cli(f"{line} steps=80_000 callbacks=[{__name__}.stop]")[0] == 0
    assert read_run(Path("run"))[0].agent == first.agent and "would differ" not in caplog.text


def stop(run):
    run.stop()


class Mayfly(gym.Env):
    """Each step ends the episode with the chance `risk`, which it draws from NumPy's global generator."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def __init__(self, risk=1.0, seconds=0.0):
        self.risk, self.seconds = risk, seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(self.seconds)
        return np.zeros(1, np.float32), float(action), bool(np.random.random() < self.risk), False, {}


def test_neither_the_clock_nor_the_callers_random_state_changes_a_setting(capsys):
    def settings(state, **kwargs):
        np.random.seed(state)
        return dry_run(Mayfly, capsys, {"env.kwargs": kwargs}) | {"env": None}

    quick = settings(0)
    assert quick == settings(0, seconds=0.01) and quick["steps"] == 170_000
    assert settings(1, risk=0.04) == settings(2, risk=0.04) == settings(3, risk=0.04)


def test_the_true_reward_has_no_say(capsys):
    def settings(size, **arguments):
        config = {**SMALL, "env.kwargs": {"horizon": 8, "reward": size}}
        return dry_run(toys.Counter, capsys, config, **arguments) | {"env": None}

    assert settings(1.0) == settings(1000.0)
    assert settings(1.0, reward="true") == settings(1000.0, reward="true")


def test_a_setting_may_be_a_class_or_an_object_of_stable_baselines3():
    def built(**settings):
        return call(SAC, "agent", {"policy": "MlpPolicy", "buffer_size": 8, **settings}, env=gym.make("Pendulum-v1"))

    noise = {"_target_": "stable_baselines3.common.noise.NormalActionNoise", "mean": [0.0], "sigma": [0.3]}
    model = built(replay_buffer_class="stable_baselines3.common.buffers.ReplayBuffer", action_noise=noise)
    assert (type(model.replay_buffer), type(model.action_noise)) == (ReplayBuffer, NormalActionNoise)
    assert model.action_noise().shape == (1,)
    for key, wrong in (("replay_buffer_class", "os.sep"), ("replay_buffer_class", 3), ("action_noise", 0.3)):
        with pytest.raises(UsageError, match=f"agent.{key} "):
            built(**{key: wrong})


def test_the_tasks_keep_few_tuned_values():
    """Budgets and evaluations are not tuned, nor are the published sizes of pong_paper. All games share atari.yaml."""
    tuned = []
    for path in set(CONFIGS.glob("env/*.yaml")) - {CONFIGS / "env/pong_paper.yaml", CONFIGS / "env/atari.yaml"}:
        file = leaves(yaml.safe_load(path.read_bytes()))
        tuned += [key for key in file if not within(key, ("defaults", "env", "steps", "labels", "eval", "checkpoint"))]
        tuned += [key for key in ("env.short_steps", "env.action_repeat") if file.get(key) not in (None, 1)]
    assert len(tuned) <= 50
