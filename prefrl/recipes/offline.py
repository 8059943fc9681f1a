"""The recipe of `prefrl offline`: the online loop, with recorded episodes in the place of play."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from prefrl.agents.offline.cloning import Cloning
from prefrl.compute.hardware import Hardware, tuned_for
from prefrl.compute.randomness import derive_seed
from prefrl.config.parts import CloningSettings, SlowSettings
from prefrl.config.sections import OfflineSettings
from prefrl.core import Agent, Candidates, RewardModel
from prefrl.data.episodes import Episodes, open_episodes
from prefrl.data.pointers import LabelTable
from prefrl.data.sources import Source, is_table, open_comparisons
from prefrl.envs.camera import Renderer
from prefrl.envs.posing import ObservedImages, Posing
from prefrl.envs.watch import Scoreboard
from prefrl.errors import UsageError
from prefrl.formats.signature import column_spaces, is_image
from prefrl.recipes.agent import build_task
from prefrl.recipes.candidates import fixed_play, fragment_lengths, require_true_rewards
from prefrl.recipes.online import assemble
from prefrl.runs.evaluation import evaluate
from prefrl.runs.planning import Plan
from prefrl.targets import instantiate, section_of, target_of


def train(plan: Plan[OfflineSettings], cpus: int | None = None) -> dict[str, Any]:
    """Carries out the plan, and returns the summary."""
    with assemble(plan, cpus, OfflineSetup) as run:
        return run.execute()


class OfflineSetup:
    plays = False
    centre = True  # The episodes' lengths are fixed already, and `agent.step_bonus` says what an ending is worth.
    rollout_steps = first_steps = 1

    def __init__(
        self, settings: OfflineSettings, hardware: Hardware, stack: ExitStack, *, given: Any, cpus: int | None
    ) -> None:
        _refuse_what_needs_play(settings)
        self._settings, self._hardware = settings, hardware
        self._task = build_task(settings, cpus) if settings.env.target_ else None
        self._episodes = episodes = open_episodes(str(settings.episodes), self._task.signature if self._task else None)
        stack.enter_context(closing(episodes))
        if settings.progress:
            print(episodes.describe(), flush=True)
        self.signature, self.has_reward = episodes.signature, episodes.without_reward is None
        self.threads = stack.enter_context(tuned_for(True, settings.threads, cpus))
        self.lengths = fragment_lengths(settings.fragment_length, [int(episodes.lengths.max())])
        self.scoreboard = Scoreboard(1)
        self.scoreboard.under_way = episodes.reward_sum, int(episodes.ends[-1])

    def require_reward(self) -> None:
        require_true_rewards(self._episodes, True, "Add it, give labels with data=FILE, or choose another teacher.")

    def start(self, *, asks: bool, fixed_horizon: bool, filming: SlowSettings | None) -> None:
        self.play: Candidates = fixed_play(self._episodes, self.lengths if asks else (1, 1))
        self.camera = self._renderer() if filming else None
        offered = {"episodes": self._episodes, "hardware": self._hardware}
        seed = derive_seed(self._settings.seed, "agent")
        self._agent: Cloning = instantiate(self._settings.agent, "agent", **offered, seed=seed)

    def stored_labels(self) -> Source | None:
        own = self._settings
        if not (location := own.data or own.labels_from):
            return None
        if not is_table(path := Path(location).expanduser()):
            return open_comparisons(path)
        return LabelTable(path, self._episodes, own)

    @property
    def model(self) -> Any:
        return self._agent.policy.model

    def agent(self, total_steps: int, demos: Episodes | None, reward: RewardModel) -> Agent:
        return self._agent

    def figures(self) -> dict[str, float | None]:
        return {"success_rate": None} if self._task and self._task.success else {}

    def save(self, directory: Path) -> None:
        self._agent.policy.save(self.signature, directory)

    def evaluate(self) -> dict[str, Any]:
        if not self._task:
            return {"true_returns": []}
        return evaluate(self._agent.policy, self._task, derive_seed(self._settings.seed, "eval"), self._settings.eval)

    def _renderer(self) -> Renderer:
        for name, space in column_spaces(self.signature.observation_space).items():
            if is_image(space):
                return ObservedImages(name)
        if not self._task:
            raise UsageError("These episodes have no images for this teacher to look at. Add env=NAME to draw them.")
        return Posing(partial(self._task.make_one, render=True))


def _refuse_what_needs_play(settings: OfflineSettings) -> None:
    if not settings.episodes:
        raise UsageError("Name the episodes, as in episodes=FILE.hdf5, episodes=FILE.npz or episodes=MINARI_ID.")
    if settings.data and settings.labels_from:
        raise UsageError("data= and labels_from= mean the same here. Give one of them.")
    if not issubclass(section_of(target_of(settings.agent.as_dict(), "agent")) or object, CloningSettings):
        raise UsageError("This agent learns by playing. prefrl offline takes agent=iql or agent=bc.")
    lacking = {
        "a text task": settings.plays_text,
        "demos": settings.demos,
        "queries_from": settings.queries_from,
        "rollouts=ray": settings.rollouts.workers,
        **{f"method.{name}": getattr(settings.method, name) for name in ("pretrain", "explore", "bonus")},
    }
    for setting in filter(lacking.get, lacking):
        raise UsageError(f"prefrl offline learns from the episodes alone, which rules out {setting}.")
