"""Sets up Atari and Gymnasium tasks, and the agent that plays them."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.bonus import Curious
from prefrl.agents.pretraining import Pretraining, StateEntropy
from prefrl.agents.recorder import Recorder
from prefrl.agents.sb3.cloning import clone
from prefrl.agents.sb3.entropy import FadingEntropy
from prefrl.agents.sb3.exploring import Exploring
from prefrl.agents.sb3.off_policy import OffPolicyAgent
from prefrl.compute.hardware import Hardware, tuned_for
from prefrl.compute.randomness import derive_seed
from prefrl.config.parts import SlowSettings
from prefrl.config.sections import TrainSettings
from prefrl.core import Agent, Candidates, RewardModel
from prefrl.data.episodes import Episodes
from prefrl.data.sources import Source
from prefrl.envs.camera import Renderer
from prefrl.envs.watch import Watch, require_fixed_horizon
from prefrl.errors import UsageError
from prefrl.formats.signature import has_image, steps_within
from prefrl.queries.candidates import FilmedPlay, RecentPlay
from prefrl.recipes.agent import build_agent, build_task, require_sb3
from prefrl.recipes.candidates import fragment_lengths, require_room
from prefrl.recipes.on_ray import build_on_ray
from prefrl.recipes.setup import WITHOUT_REWARD
from prefrl.rewards.roles import WarmStarting
from prefrl.runs.evaluation import evaluate
from prefrl.text.sources import open_labels

_CLONED_BYTES = 1 << 30
"""Of more demonstrations than this, a random part is cloned."""


class ControlSetup:
    plays = True

    def __init__(
        self, settings: TrainSettings, hardware: Hardware, stack: ExitStack, *, given: Any, cpus: int | None
    ) -> None:
        """`given` is an agent from Python, and `cpus` is this job's share where several run at once."""
        self._settings, self._hardware, self._stack, self._given = settings, hardware, stack, given
        self._task = task = build_task(settings, cpus)
        self.signature, self.has_reward, self.centre = task.signature, task.has_reward, not task.allow_variable_horizon
        heavy = has_image(task.signature.observation_space)
        self.threads = stack.enter_context(tuned_for(heavy, settings.threads, cpus))
        self._episodes = task.probe(derive_seed(settings.seed, "probe"))
        self.lengths = fragment_lengths(settings.fragment_length, self._episodes)

    def require_reward(self) -> None:
        if not self.has_reward:
            raise UsageError(WITHOUT_REWARD.format(cause="env.has_reward=false"))

    def stored_labels(self) -> Source | None:
        location = self._settings.labels_from
        return open_labels(location, None) if location else None

    def start(self, *, asks: bool, fixed_horizon: bool, filming: SlowSettings | None) -> None:
        settings, task = self._settings, self._task
        self._horizons = self._episodes if fixed_horizon and not task.allow_variable_horizon else None
        require_fixed_horizon(self._horizons or ())
        if asks:
            require_room(settings.fragment_length, self.lengths, self._episodes)
        else:
            self.lengths = 1, 1
        self._camera = task.camera(filming.cameras, filming.replay) if filming else None
        self.camera: Renderer | None = self._camera

        num_envs = getattr(self._given, "n_envs", task.num_envs)  # A stable-baselines3 model has its own number.
        self._window = window = max(self._wanted_window(), 2 * num_envs * self.lengths[1])
        self._pool = None
        self.play: Candidates
        if settings.rollouts.workers:
            require_sb3(settings, self._given, "rollouts=ray", by_name=True)
            self._learner, self._pool = build_on_ray(
                settings,
                task,
                self._hardware,
                self._stack,
                horizons=self._horizons,
                lengths=self.lengths,
                window=window,
            )
            self.play, self.scoreboard = self._pool, self._pool.scoreboard
        else:
            env = self._stack.enter_context(closing(self._make(num_envs)))
            self._learner, self.scoreboard = build_agent(
                settings, task, env, self._hardware, self._stack, given=self._given, threads=self.threads
            )
            self.play = (
                FilmedPlay(self.lengths, window, self._camera.live)
                if self._camera
                else RecentPlay(self.lengths, window)
            )
        self.rollout_steps, self.first_steps = self._learner.rollout_steps, num_envs * self.lengths[1]

    @property
    def model(self) -> Any:
        return self._learner.policy.model

    def agent(self, total_steps: int, demos: Episodes | None, reward: RewardModel) -> Agent:
        settings, method, seed = self._settings, self._settings.method, self._settings.seed
        agent: Agent = self._learner
        if method.pretrain:
            standardise = bool(settings.agent.as_dict().get("standardise"))
            entropy = StateEntropy(self.signature.observation_space, derive_seed(seed, "entropy"), standardise)
            warm_start = reward.imitate if method.warm_start and isinstance(reward, WarmStarting) else None
            agent = Pretraining(self._learner, entropy, total_steps, method, warm_start)
        if method.recent_share and isinstance(self._learner, OffPolicyAgent):
            self._learner.favour_recent(method.recent_share, self._window)
        if settings.agent.as_dict().get("anneal_entropy") and isinstance(self.model, OnPolicyAlgorithm):
            agent = FadingEntropy(agent, self.model)
        if method.bonus:
            agent = Curious(agent, method.bonus)
        if method.explore:
            require_sb3(settings, self._given, "method.explore")
            env = self._stack.enter_context(closing(self._make(1)))
            recorder = Recorder(env, derive_seed(seed, "explored env"), self.has_reward, first_episode=-1 << 40)
            agent = Exploring(agent, self.model, recorder, method.explore, derive_seed(seed, "explore"))
        if demos and settings.demo.clone_updates:
            require_sb3(settings, self._given, "demo.clone_updates above 0")
            steps = demos.sample(_CLONED_BYTES, np.random.default_rng(derive_seed(seed, "cloned steps")))
            clone(self.model, steps, settings.demo.clone_updates, derive_seed(seed, "cloning"))
        return agent

    def figures(self) -> dict[str, float | None]:
        figures: dict[str, float | None] = {**self._pool.figures} if self._pool else {}
        if self._task.success:
            figures["success_rate"] = float(np.mean(self.scoreboard.successes)) if self.scoreboard.successes else None
        return figures

    def save(self, directory: Path) -> None:
        self._learner.policy.save(self.signature, directory)

    def evaluate(self) -> dict[str, Any]:
        seed = derive_seed(self._settings.seed, "eval")
        return evaluate(self._learner.policy, self._task, seed, self._settings.eval)

    def _wanted_window(self) -> int:
        method = self._settings.method
        steps = (method.recent_episodes or 0) * max(self._episodes, default=0) or self._settings.window
        return min(steps, steps_within(method.window_bytes, self.signature)) if method.window_bytes else steps

    def _make(self, num_envs: int) -> Watch:
        env = self._camera.make(num_envs) if self._camera else self._task.make(num_envs, "train")
        return Watch(env, self._horizons, success=self._task.success)
