"""Which agent a task gets, and the rules that fill each agent's `auto` settings.

An algorithm has the rules of the class in `_RULES` that it derives from. Any class may add to them with a static
method `defaults(facts)`. This module does not import torch, so a mistake is reported at once.
"""

import math
import statistics
from collections.abc import Mapping
from typing import Any

from gymnasium import Space, spaces

from prefrl.config.defaults import Derived, Facts, clip, convolutions, count_of, fewest_steps
from prefrl.config.keys import leaves
from prefrl.errors import UsageError
from prefrl.targets import call, locate, path_of

MASKABLE_PPO = "sb3_contrib.MaskablePPO"
_ENDINGS = 400
"""How many episodes of full length `qlambda` plays where episodes can end."""
_TRIAL_STEPS = 2_000
"""A run of fewer steps is a trial, which should be quick and cannot learn much."""
_BUFFER_BYTES = 2_000_000_000
_USUAL = "that is usual for this agent"
_GENTLE = "the first updates must not undo what a trained agent can do"
_AT_ONCE = "a trained agent plays from the first step, and not at random"


def choose_agent(facts: Facts) -> Derived:
    """Returns the option that `agent=auto` stands for."""
    if facts.start:
        return Derived(facts.start, "it trains the policy of agent.init")
    if facts.pictures:
        return Derived("ppo", "it learns from pictures in the least time")
    if isinstance(facts.actions, spaces.Box) and facts.actions.is_bounded():
        return Derived("sac", "the actions are continuous, and replay keeps rare events")
    if isinstance(facts.actions, spaces.Discrete):
        return Derived("qlambda", "the actions are choices, and replay keeps rare events")
    return Derived("ppo", "it alone takes such actions")


class Rules:
    """The rules of an agent about which nothing is known."""

    option = "custom"
    actions: type[Space] = Space
    """The kind of actions that the agent takes."""

    def steps(self, facts: Facts) -> Derived:
        """Returns the budget that the agent needs in a few environments."""
        return Derived(200_000, _USUAL)

    def settings(self, facts: Facts) -> dict[str, Derived]:
        """Returns values for the keys of the agent's section."""
        shift = Derived(0.0, "a game has play enough") if facts.game else Derived(0.04, _USUAL)
        return {"encoder.convs": convolutions(facts, 32), "encoder.shift": shift}


class PpoRules(Rules):
    option = "ppo"

    def settings(self, facts: Facts) -> dict[str, Derived]:
        n_steps = clip(min(facts.steps // 8, 16_384) // facts.num_envs, 16, 128)
        rollout = count_of(facts.agent.get("n_steps"), n_steps) * facts.num_envs
        batch = clip(rollout, 2, 256 * max(facts.num_envs // 512, 1)) if facts.plays else 256
        return super().settings(facts) | {
            "memory": _memory(facts),
            "n_steps": Derived(n_steps, "it is 128, or less where the run would have few rollouts, or huge ones"),
            "batch_size": Derived(batch, "it is 256, at most a rollout, and more for over a thousand environments"),
            "learning_rate": Derived(3e-4, _GENTLE) if facts.start else Derived(1e-3, _USUAL),
            "ent_coef": Derived(0.015, "a game needs lasting exploration") if facts.game else Derived(0.0, _USUAL),
        }


class ReplayRules(Rules):
    """The rules that the agents with a replay buffer share."""

    buffer_steps = 100_000

    def settings(self, facts: Facts) -> dict[str, Derived]:
        wide = min(256 * facts.num_envs, _BUFFER_BYTES // (2 * facts.observation_bytes))
        starts = Derived(min(facts.steps // 4, 1_000), "it is 1,000, or a quarter of a shorter run")
        return super().settings(facts) | {
            "buffer_size": Derived(max(self.buffer_steps, wide), "it holds 256 steps of each environment, or more"),
            "learning_starts": Derived(0, _AT_ONCE) if facts.start else starts,
        }

    def _updates(self, facts: Facts, usual_steps: int, train_freq: int, steps_per_update: int) -> Derived:
        """Returns the updates after each `train_freq` steps of every environment.

        A run of fewer steps than usual makes up to four times as many. A budget that has grown with the number of
        environments gets no more updates in all.
        """
        budget = max(usual_steps, fewest_steps(facts).value)
        boost = min(max(math.sqrt(budget / facts.steps), 1), 4) if facts.steps >= _TRIAL_STEPS else 1
        per_step = boost * usual_steps / budget / steps_per_update
        updates = max(round(per_step * count_of(facts.agent.get("train_freq"), train_freq) * facts.num_envs), 1)
        return Derived(updates, f"that is one update for {1 / per_step:.3g} steps")


class SacRules(ReplayRules):
    option, actions, buffer_steps = "sac", spaces.Box, 300_000

    def steps(self, facts: Facts) -> Derived:
        return _by_actions(facts, 150_000, 320_000) if _plays_numbers(facts) else super().steps(facts)

    def settings(self, facts: Facts) -> dict[str, Derived]:
        values = super().settings(facts) | {
            "learning_rate": Derived(5e-4, _GENTLE) if facts.start else Derived(1.5e-3, _USUAL),
            "ent_coef": Derived("auto_0.005", _GENTLE) if facts.start else Derived("auto_0.02", _USUAL),
            "gradient_steps": Derived(-1, "that is one update for each step"),
            "gamma": Derived(0.98, _USUAL),
            "max_gamma": Derived(None, "the horizon grows only where it is derived, and episodes do not end"),
            "n_steps": Derived(1, "a return over one step is not blurred by the noise of later actions"),
            "policy_kwargs.net_arch": Derived([128, 128], _USUAL),
        }
        if not _plays_numbers(facts):
            return values
        length = facts.longest or 1_000
        horizon = 100 if facts.terminates else clip(length // 3, 20, 100)
        values["gamma"] = Derived(round(1 - 1 / horizon, 4), f"it starts by looking {horizon} steps ahead")
        if not facts.terminates and "gamma" not in facts.agent and length > horizon:
            most = round(1 - 1 / min(length, 1_000), 4)
            values["max_gamma"] = Derived(most, "the horizon may grow to an episode, or to 1,000 steps")
        values["gradient_steps"] = self._updates(facts, self.steps(facts).value, train_freq=4, steps_per_update=4)
        if facts.terminates:
            values["n_steps"] = Derived(3, "a return over three steps carries an ending back sooner")
        return values


class DqnRules(ReplayRules):
    option, actions = "dqn", spaces.Discrete

    def settings(self, facts: Facts) -> dict[str, Derived]:
        return super().settings(facts) | {
            "exploration_initial_eps": Derived(0.1, _AT_ONCE) if facts.start else Derived(1.0, _USUAL),
            "gradient_steps": Derived(2 * count_of(facts.agent.get("train_freq"), 8), "it is twice train_freq"),
        }


class QLambdaRules(DqnRules):
    option = "qlambda"

    def steps(self, facts: Facts) -> Derived:
        """An agent that has learned to survive sees few endings, and needs many to tell a good one."""
        if not _plays_numbers(facts):
            return super().steps(facts)
        length = min(_learned_length(facts), 1_000) if facts.terminates else 0
        reason = f"endings grow rare as episodes lengthen, so it plays {_ENDINGS} of {length:,} steps"
        return max(self._usual_steps(facts), Derived(_ENDINGS * length, reason))

    def settings(self, facts: Facts) -> dict[str, Derived]:
        updates = Derived(count_of(facts.agent.get("train_freq"), 16), "it equals train_freq")
        if _plays_numbers(facts):
            updates = self._updates(facts, self._usual_steps(facts).value, train_freq=16, steps_per_update=8)
        rate = Derived(5e-4, _GENTLE) if facts.start else Derived(1e-3, _USUAL)
        interval = Derived(max(128, facts.num_envs), "it is 128 steps, and at least one of each environment")
        values = {"learning_rate": rate, "gradient_steps": updates, "target_update_interval": interval}
        return super().settings(facts) | values

    def _usual_steps(self, facts: Facts) -> Derived:
        return _by_actions(facts, 100_000, 240_000)


_RULES: dict[str, Rules] = {
    "stable_baselines3.PPO": PpoRules(),
    "stable_baselines3.SAC": SacRules(),
    "prefrl.agents.sb3.q_lambda.QLambda": QLambdaRules(),
    "stable_baselines3.DQN": DqnRules(),
}
"""By import path, with each subclass before its base."""


def rules_of(target: Any, option: str | None = None) -> Rules:
    """Returns the rules of a class or its import path. One that derives from none of ours has those of `option`."""
    if isinstance(algorithm := _located(target), type):
        for path, rules in _RULES.items():
            if issubclass(algorithm, locate(path)):
                return rules
    return next((rules for rules in _RULES.values() if rules.option == option), Rules())


def options_for(actions: Space | None) -> list[str]:
    """Returns the options of `agent` that play with such actions."""
    return [rules.option for rules in _RULES.values() if actions is None or isinstance(actions, rules.actions)]


def class_defaults(target: Any, facts: Facts | None) -> dict[str, Derived]:
    """Returns what the class's method `defaults(facts)` gives, if it has one: values for its settings, or `steps`."""
    if facts is None or not callable(defaults := getattr(_located(target), "defaults", None)):
        return {}
    if not isinstance(values := call(defaults, "agent._target_", {}, facts), Mapping):
        raise UsageError(f"{path_of(defaults)} should return a dict of settings; got {values!r:.80}.")
    return {key: Derived(value, f"{path_of(defaults)} gives it") for key, value in leaves(values).items()}


def _located(target: Any) -> Any:
    return locate(target) if isinstance(target, str) else target


def _plays_numbers(facts: Facts) -> bool:
    return facts.plays and not facts.pictures


def _memory(facts: Facts) -> Derived:
    if facts.start:
        return Derived(facts.start_memory, "the policy of agent.init has it so")
    shape = facts.observations.shape if facts.observations is not None else None
    is_one_frame = facts.plays and facts.pictures and shape and (len(shape) == 2 or shape[0] in (1, 3))
    if is_one_frame and not (facts.game or facts.clones) and (facts.longest or 2) > 1:
        return Derived(3, "one picture does not show how things move")
    return Derived(1, "only single pictures are stacked, and not for cloning")


def _by_actions(facts: Facts, steps_per_root: int, most: int) -> Derived:
    assert facts.actions is not None
    size = spaces.flatdim(facts.actions)
    steps = min(int(round(steps_per_root * math.sqrt(size), -4)), most)
    return Derived(steps, f"they grow with the number of actions, here {size}")


def _learned_length(facts: Facts) -> int:
    """Returns how many steps an episode may last once the agent has learned.

    Skill cannot lengthen episodes that all end at the same step, as a bandit's do, and seldom does so a hundredfold.
    """
    if not facts.lengths:
        return facts.longest or 0
    if len(facts.lengths) > 2 and len(set(facts.lengths)) == 1:
        return facts.lengths[0]
    return min(facts.longest or 0, 100 * statistics.median_high(facts.lengths))
