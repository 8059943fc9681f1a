"""Sets up a text task, and the language model that plays it."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prefrl.compute.hardware import Hardware, tuned_for
from prefrl.compute.randomness import derive_seed
from prefrl.config.parts import SlowSettings, TextSettings
from prefrl.config.sections import TrainSettings, validated
from prefrl.core import Agent, Candidates, RewardModel
from prefrl.data.episodes import Episodes
from prefrl.data.sources import Source
from prefrl.envs.camera import Renderer
from prefrl.envs.task import wrap
from prefrl.errors import UsageError
from prefrl.recipes.agent import is_sb3
from prefrl.recipes.setup import WITHOUT_REWARD
from prefrl.targets import instantiate, require_role, target_of
from prefrl.text.agent import TextAgent
from prefrl.text.candidates import Siblings
from prefrl.text.chat import Chat
from prefrl.text.evaluation import evaluate
from prefrl.text.loading import load, save_policy
from prefrl.text.model import LanguageModel
from prefrl.text.play import Player
from prefrl.text.sources import open_labels

_SHARED = ("name", "model", "kwargs", "wrappers", "num_envs", "has_reward", "instructions")
"""The keys of `env` that are not the task's own."""


class TextSetup:
    plays = True
    centre = False
    rollout_steps = first_steps = 1

    def __init__(
        self, settings: TrainSettings, hardware: Hardware, stack: ExitStack, *, given: Any, cpus: int | None
    ) -> None:
        _refuse_what_text_lacks(settings, given)
        self._settings, env = settings, validated(TextSettings, settings.env.as_dict(), "env")
        self.threads = stack.enter_context(tuned_for(True, settings.threads, cpus))
        own = {key: value for key, value in env.as_dict().items() if key not in _SHARED}
        if not env.reward_model:  # A user's own task need not know this key.
            del own["reward_model"]
        task = wrap(instantiate(own, "env", device=hardware.device), env.wrappers)
        adapting = (settings.agent.as_dict().get("lora") or {}).get("rank")
        self.model = load("AutoModelForCausalLM", env.model, merge=not adapting, **env.kwargs).to(hardware.device)
        self._policy = LanguageModel(self.model)
        chat = Chat(load("AutoTokenizer", env.model, **env.kwargs), self.model)
        self._player = Player(task, chat, env.has_reward and task.has_reward)
        self._player.require_room(self._policy)
        self._agent: TextAgent = instantiate(
            settings.agent,
            "agent",
            policy=self._policy,
            player=self._player,
            hardware=hardware,
            prompts=env.num_envs,
            seed=derive_seed(settings.seed, "agent"),
        )
        require_role(self._agent, "agent", TextAgent)
        self.signature, self.has_reward = chat.signature, self._player.has_reward
        self.lengths, self.scoreboard = (1, self._policy.max_tokens), self._agent.scoreboard
        self.play: Candidates = Siblings(settings.window)
        self.camera: Renderer | None = None

    def require_reward(self) -> None:
        if not self.has_reward:
            raise UsageError(WITHOUT_REWARD.format(cause="env.score=my_module.score gives one"))

    def stored_labels(self) -> Source | None:
        location = self._settings.labels_from
        return open_labels(location, self._settings.env.as_dict()["model"], self._settings) if location else None

    def start(self, *, asks: bool, fixed_horizon: bool, filming: SlowSettings | None) -> None:
        """Does nothing, since a conversation is compared whole and can always be shown."""

    def agent(self, total_steps: int, demos: Episodes | None, reward: RewardModel) -> Agent:
        return self._agent

    def figures(self) -> dict[str, float | None]:
        return self._agent.figures()

    def save(self, directory: Path) -> None:
        save_policy(self.model, self._player.chat.tokenizer, directory)

    def evaluate(self, policy: LanguageModel | None = None) -> dict[str, Any]:
        """Evaluates `policy`, which by default is the one that is being trained."""
        agent, own, seed = self._agent, self._settings.eval, derive_seed(self._settings.seed, "eval")
        return evaluate(
            policy or self._policy, agent.reference, self._player, agent.samplers, seed, own.episodes, own.deterministic
        )


def _refuse_what_text_lacks(settings: TrainSettings, given: Any) -> None:
    if given is not None or is_sb3(target_of(settings.agent.as_dict(), "agent")):
        raise UsageError("A text task needs agent=rloo, with the language model named by env.model.")
    method = settings.method
    lacking = {
        "fragment_length": settings.fragment_length,
        "demos": settings.demos,
        "queries_from": settings.queries_from,
        "method.pretrain": method.pretrain,
        "method.explore": method.explore,
        "method.bonus": method.bonus,
        "method.crop": method.crop != 1,
        "rollouts=ray": settings.rollouts.workers,
    }
    for setting in filter(lacking.get, lacking):
        raise UsageError(
            f"A text task compares whole conversations that it has played here, which rules out {setting}."
        )
