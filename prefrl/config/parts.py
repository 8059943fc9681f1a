"""The typed settings of the parts that ship with prefrl. Each key is explained in its file under `configs/`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from prefrl.config import fields as f
from prefrl.config.fields import Kind, Part, Section
from prefrl.formats.moves import present_path


def _typed(value: Any) -> Any:
    """Gives a part the section of its `_target_`. A class that is not listed is checked when it is built."""
    if not isinstance(value, Mapping):
        return value
    return SECTIONS.get(present_path(str(value.get("_target_"))), Part).model_validate(value)


AnyPart = Annotated[Part, BeforeValidator(_typed)]


class TaskSettings(Part):
    num_envs: Annotated[int, f.whole(1, 4_096)]
    kwargs: dict[str, Any]
    wrappers: f.Items
    has_reward: f.Flag
    instructions: f.Text | None = None


class ControlSettings(TaskSettings):
    horizon: f.Steps | None
    on_end: Annotated[str, f.one_of("absorb", "reset")]
    allow_variable_horizon: f.Flag
    success: f.Text | None = None


class GymSettings(ControlSettings):
    id: f.Text | None
    factory: Any
    action_repeat: f.Few = 1
    short_steps: f.Steps | None = None
    short_share: f.Share = 0.75


class SuiteSettings(GymSettings):
    task: f.Text | None


class AtariSettings(ControlSettings):
    game: f.Text | None
    size: f.Few
    stack: f.Few
    subtract_background: f.Flag
    life_penalty: f.NotNegative = 0.0
    mask_score: f.Flag | None = None
    """None masks only the games that seals has boxes for."""


class TextSettings(TaskSettings):
    name: f.Text
    model: f.Location
    prompts: f.Location | None
    reply_tokens: f.Length
    reward_model: f.Location | None = None


class SentimentSettings(TextSettings):
    classifier: f.Location


class DialogueSettings(TextSettings):
    turns: f.Few


class Sparse(Part):
    """A section whose keys are optional. It checks those that are present, and adds none."""

    def as_dict(self) -> dict[str, Any]:
        given = {"_target_", *self.model_fields_set}
        return {key: value for key, value in super().as_dict().items() if key in given}


class EncoderSettings(Section):
    convs: f.Convs
    units: f.Width
    gain: f.Positive
    norm: f.Flag = False
    motion: f.Share = 0.0
    blur: f.NotNegative = 0.0


class Sb3Settings(Sparse):
    """The first eight keys are prefrl's own. All others go to the constructor of the algorithm."""

    anneal: f.Flag = False
    anneal_entropy: f.Flag = False
    overlap: f.Flag = False
    standardise: f.Flag = False
    memory: f.Few = 1
    relabel_after: f.Share = 0.0
    encoder: EncoderSettings | None = None
    policy_kwargs: dict[str, Any] | None = None

    n_steps: f.Length | None = None
    n_epochs: Annotated[int, f.whole(1, 10_000)] | None = None
    batch_size: Annotated[int, f.whole(2, 1_000_000)] | None = None
    buffer_size: Annotated[int, f.whole(1, 100_000_000)] | None = None
    learning_starts: Annotated[int, f.whole(0, 2**63)] | None = None
    train_freq: f.Length | None = None
    gradient_steps: Annotated[int, f.whole(-1, 1_000_000)] | None = None
    learning_rate: f.Positive | None = None
    gamma: f.Share | None = None
    gae_lambda: f.Share | None = None
    trace_decay: f.Share | None = None
    action_gap: f.BelowOne | None = None
    tau: f.Share | None = None
    clip_range: f.Positive | None = None
    max_grad_norm: f.Positive | None = None
    vf_coef: f.NotNegative | None = None
    ent_coef: Annotated[Any, f.either(f.NOT_NEGATIVE, Kind("auto for SAC", lambda x: str(x)[:4] == "auto"))] = None


class LoraSettings(Section):
    rank: Annotated[int, f.whole(1, 4_096)] | None = None
    alpha: f.Positive | None = None
    targets: list[f.Text] | None = None


class RewardLoraSettings(LoraSettings):
    learning_rate: f.Positive = 5e-4


class RlooSettings(Part):
    forks: Annotated[int, f.whole(2, 1_024)]
    learning_rate: f.Positive
    anneal: f.Flag
    max_grad_norm: f.Positive
    layers: f.Size | None
    kl_penalty: f.NotNegative
    kl_target: f.Positive | None
    top_p: f.Share
    repetition_penalty: f.NotNegative
    lora: LoraSettings = LoraSettings()
    gradient_checkpointing: f.Flag = False


class CloningSettings(Part):
    hidden: f.Layers
    encoder: EncoderSettings
    batch_size: Annotated[int, f.whole(1, 1_000_000)]
    learning_rate: f.Positive
    memory_bytes: f.Size


class IqlSettings(CloningSettings):
    gamma: f.Share
    tau: f.Share
    expectile: f.BelowOne
    temperature: f.NotNegative
    reward_scale: f.Positive
    step_bonus: f.Number


class NetworkSettings(Part):
    inputs: f.Inputs
    bound: f.Positive | None
    encoder: EncoderSettings


class MlpSettings(NetworkSettings):
    hidden: f.Layers


class TransformerSettings(NetworkSettings):
    width: f.Width
    layers: f.Few
    heads: f.Few
    importance: f.Flag


class TokenRewardSettings(Sparse):
    model: f.Location | None
    frozen: f.Flag
    kwargs: dict[str, Any] = Field(default_factory=dict)
    readout: Annotated[str, f.one_of("last", "mean")] = "mean"
    keep_head: f.Flag = False
    lora: RewardLoraSettings = RewardLoraSettings()
    gradient_checkpointing: f.Flag = False


class TrainerSettings(Part):
    network: AnyPart
    loss: AnyPart = Field({"_target_": "prefrl.losses.BradleyTerry"}, validate_default=True)
    members: f.Few
    learning_rate: f.Positive
    weight_decay: f.NotNegative
    batch_pairs: f.Size
    micro_batch_steps: f.Size
    updates_per_label: Annotated[float, f.positive(100_000)]
    teacher_error: f.BelowOne | None
    output_penalty: f.NotNegative
    discount: f.Share
    scale: f.Positive | None
    basis: f.Flag = False
    standardise: f.Flag = False
    priority: Annotated[float, Kind("a number from 0 to 0.99", lambda x: f.is_number(x) and 0 <= x <= 0.99)] = 0.0


class TrueRewardSettings(Part):
    clip: f.Positive | None
    centre: f.Number = 0.0
    gain: f.Positive = 1.0


class FrozenSettings(Part):
    path: f.Location | None


class SimulatedSettings(Part):
    beta: f.NotNegative | None
    mistake: f.Share
    discount: f.Share
    skip: f.NotNegative | None
    equal: f.NotNegative


class SlowSettings(Part):
    lead: f.Share | None
    repeat: f.Share = 0.0
    replay: f.Flag
    cameras: Annotated[int, f.whole(1, 4_096)]


class HumanSettings(SlowSettings):
    instructions: f.Text
    overlap: f.Share
    lease_seconds: f.Positive
    host: f.Text
    port: Annotated[int, Kind("a port from 0 to 65535", lambda x: type(x) is int and 0 <= x < 65536)] | None


class WorkerSettings(SlowSettings):
    concurrency: f.Few
    frames: Annotated[int, f.whole(0, 1_024)]


class ModelSettings(WorkerSettings):
    base_url: f.Url | None
    model: f.Text | None
    instructions: f.Text
    frames: f.Few
    frame_size: f.Width
    both_ways: f.Flag
    timeout_seconds: f.Positive
    retries: Annotated[int, f.whole(0, 1_000)]
    request: dict[str, Any]


class OversampledSettings(Part):
    oversample: Annotated[int, f.whole(1, 10_000)]


SECTIONS: dict[str, type[Part]] = {
    "prefrl.envs.gym.GymTask": GymSettings,
    "prefrl.envs.suites.DmcTask": SuiteSettings,
    "prefrl.envs.suites.MetaWorldTask": SuiteSettings,
    "prefrl.envs.atari.AtariTask": AtariSettings,
    "prefrl.text.tasks.TextTask": TextSettings,
    "prefrl.text.tasks.Sentiment": SentimentSettings,
    "prefrl.text.tasks.Dialogue": DialogueSettings,
    **{f"stable_baselines3.{name}": Sb3Settings for name in ("A2C", "DDPG", "DQN", "PPO", "SAC", "TD3")},
    "prefrl.agents.sb3.sac.FastSAC": Sb3Settings,
    "prefrl.agents.sb3.q_lambda.QLambda": Sb3Settings,
    "prefrl.text.agent.Rloo": RlooSettings,
    "prefrl.agents.offline.cloning.Cloning": CloningSettings,
    "prefrl.agents.offline.iql.Iql": IqlSettings,
    "prefrl.rewards.trainer.Trainer": TrainerSettings,
    "prefrl.rewards.true.TrueReward": TrueRewardSettings,
    "prefrl.rewards.saved.frozen": FrozenSettings,
    "prefrl.rewards.networks.Mlp": MlpSettings,
    "prefrl.rewards.networks.Cnn": MlpSettings,
    "prefrl.rewards.transformer.Transformer": TransformerSettings,
    "prefrl.text.network.TokenReward": TokenRewardSettings,
    "prefrl.teachers.simulated.Simulated": SimulatedSettings,
    "prefrl.teachers.human.Human": HumanSettings,
    "prefrl.teachers.model.Model": ModelSettings,
    "prefrl.queries.selectors.Entropy": OversampledSettings,
    "prefrl.queries.selectors.Disagreement": OversampledSettings,
    "prefrl.queries.selectors.Auto": OversampledSettings,
}
"""The sections by `_target_`, so that a wrong value is refused before torch is imported."""
