"""The typed settings of the parts that ship with prefrl. Each key is explained in its file under `configs/`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from prefrl.config import fields as f
from prefrl.config.fields import Needs, Part, Section

LEARNING = Needs("a reward that learns")
PLAY = Needs("an agent that plays")
_IMAGES = Needs("observations with images")
_NEW_POLICY = Needs("a new policy, and not that of agent.init")
_AN_AGENT = Needs("an agent to train")
_ADAPTER = Needs("a rank for the adapter")
_FILMING = Needs("a teacher who looks at pictures of the agent's play")


def _typed(value: Any) -> Any:
    """Gives a part the section of its `_target_`. A user's class gets one of ours if it has been given those keys."""
    if not isinstance(value, Mapping):
        return value
    alike = (section for keys, section in _KNOWN_BY.items() if value.keys() >= set(keys))
    return (SECTIONS.get(str(value.get("_target_"))) or next(alike, Part)).model_validate(value)


AnyPart = Annotated[Part, BeforeValidator(_typed)]


class TaskSettings(Part):
    num_envs: Annotated[f.Envs, Needs("environments whose number prefrl chooses")]
    kwargs: dict[str, Any]
    wrappers: f.Items
    has_reward: bool
    instructions: Annotated[f.Text | None, Needs("a teacher who reads them, such as teacher=human")]


class ControlSettings(TaskSettings):
    horizon: f.Steps | None
    on_end: Annotated[Literal["absorb", "reset"], Needs("env.horizon")]
    success: f.Text | None
    names: Annotated[list[f.Text], Field(strict=False)] | None = None


class GymSettings(ControlSettings):
    id: f.Text | None
    factory: Any
    action_repeat: f.Few
    action_limit: Annotated[f.Positive | None, Needs("Box actions without bounds")]
    find_images: bool
    workers: Annotated[f.Count, Field(le=4_096)] | None = None
    short_steps: Annotated[f.Steps | None, Needs("an agent that plays in several environments")]
    short_share: Annotated[f.Share, Needs("env.short_steps")]


class SuiteSettings(GymSettings):
    task: f.Text | None


class AtariSettings(ControlSettings):
    game: f.Text | None
    size: f.Few
    stack: f.Few
    subtract_background: bool
    life_penalty: f.NotNegative
    mask_score: bool

    @property
    def action_repeat(self) -> int:
        """The emulator's frames for each of the agent's steps."""
        return self.kwargs.get("frameskip", 4)


class TextSettings(TaskSettings):
    name: f.Text
    model: f.Location
    prompts: f.Location | None
    reply_tokens: f.Length
    reward_model: f.Location | None


class SentimentSettings(TextSettings):
    classifier: f.Location


class DialogueSettings(TextSettings):
    turns: f.Few


class EncoderSettings(Section):
    convs: f.Convs
    units: f.Width
    gain: f.Positive
    motion: f.Share
    blur: f.NotNegative
    smallest: f.Count
    norm: bool = False
    shift: Annotated[f.NotNegative, Field(le=0.5)] = 0.0


class Sb3Extras(Part):
    """What prefrl adds to an algorithm of stable-baselines3. Each is off unless the settings name it."""

    anneal: bool = False
    anneal_entropy: Annotated[bool, Needs("an on-policy agent")] = False
    overlap: Annotated[bool, Needs("rollouts=local")] = False
    init: f.Location | None = None
    init_statistics: Annotated[f.Location | Literal[False] | None, Needs("a zip as agent.init")] = None
    anchor: Annotated[f.NotNegative, Needs("agent.init")] = 0.0
    standardise: Annotated[bool, _NEW_POLICY] = False
    memory: f.Few = 1
    relabel_after: Annotated[f.Share, Needs("an agent with a replay buffer")] = 0.0
    max_gamma: Annotated[Annotated[f.Share, Field(lt=1)] | None, Needs("an agent with a replay buffer")] = None
    persistence: Annotated[f.Few, Needs("agent=sac or agent=qlambda, with its own class")] = 1
    categorical: Annotated[bool, Needs("agent=sac, with its own class")] = False
    encoder: Annotated[EncoderSettings | None, Needs("observations with images, and no agent.init")] = None
    policy_kwargs: Annotated[dict[str, Any] | None, _NEW_POLICY] = None


class Sb3Settings(Sb3Extras):
    """The further keys go to the constructor of the algorithm. These are checked if they are given."""

    policy: Annotated[Any, _NEW_POLICY] = None
    use_sde: Annotated[Any, _NEW_POLICY] = None
    n_steps: f.Length | None = None
    n_epochs: Annotated[f.Whole, Field(ge=1, le=10_000)] | None = None
    batch_size: Annotated[f.Length, Field(ge=2)] | None = None
    buffer_size: Annotated[f.Whole, Field(ge=1, le=100_000_000)] | None = None
    learning_starts: f.Count | None = None
    train_freq: f.Length | None = None
    gradient_steps: Annotated[f.Whole, Field(ge=-1, le=1_000_000)] | None = None
    learning_rate: f.Positive | None = None
    gamma: f.Share | None = None
    gae_lambda: f.Share | None = None
    trace_decay: f.Share | None = None
    action_gap: f.BelowOne | None = None
    tau: f.Share | None = None
    clip_range: f.Positive | None = None
    max_grad_norm: f.Positive | None = None
    vf_coef: f.NotNegative | None = None
    ent_coef: f.NotNegative | Annotated[str, Field(pattern="^auto")] | None = None


class LoraSettings(Section):
    rank: Annotated[f.Whole, Field(ge=1, le=4_096)] | None
    alpha: Annotated[f.Positive | None, _ADAPTER]
    targets: Annotated[list[f.Text] | None, _ADAPTER]


class RewardLoraSettings(LoraSettings):
    learning_rate: Annotated[f.Positive, _ADAPTER]


class RlooSettings(Part):
    forks: Annotated[f.Few, Field(ge=2)]
    learning_rate: f.Positive
    anneal: bool
    max_grad_norm: f.Positive
    layers: Annotated[f.Size | None, Needs("a policy without an adapter")]
    kl_penalty: f.NotNegative
    kl_target: f.Positive | None
    top_p: f.Share
    repetition_penalty: f.NotNegative
    lora: LoraSettings
    gradient_checkpointing: bool


class CloningSettings(Part):
    hidden: f.Layers
    encoder: Annotated[EncoderSettings, _IMAGES]
    batch_size: f.Length
    learning_rate: f.Positive
    memory_bytes: f.Size


class IqlSettings(CloningSettings):
    gamma: f.Share
    tau: f.Share
    expectile: f.BelowOne
    temperature: f.NotNegative
    reward_scale: f.Positive
    step_bonus: float


class NetworkSettings(Part):
    inputs: f.Inputs
    bound: f.Positive | None
    encoder: Annotated[EncoderSettings, _IMAGES]


class MlpSettings(NetworkSettings):
    hidden: f.Layers


class CnnSettings(NetworkSettings):
    hidden: f.Layers


class TransformerSettings(NetworkSettings):
    width: f.Width
    layers: f.Few
    heads: f.Few
    importance: bool


class TokenRewardSettings(Part):
    model: f.Location | None
    kwargs: dict[str, Any]
    frozen: Annotated[bool, Needs("a network without an adapter")]
    readout: Annotated[Literal["last", "mean"], Needs("a network without an adapter or a trained head")]
    keep_head: bool
    lora: RewardLoraSettings
    gradient_checkpointing: Annotated[bool, Needs("a language model that learns")]


def _import_path(value: Any) -> Any:
    return f"{value.__module__}.{value.__qualname__}" if hasattr(value, "__qualname__") else value


class TrainerSettings(Part):
    network: AnyPart
    loss: AnyPart
    features: Annotated[f.Text | None, BeforeValidator(_import_path)]
    members: f.Few
    learning_rate: f.Positive
    weight_decay: f.NotNegative
    batch_pairs: f.Size
    micro_batch_steps: f.Size
    updates_per_label: Annotated[f.Positive, Field(le=100_000)]
    teacher_error: Annotated[f.BelowOne | None, Needs("a reward.loss that takes it")]
    output_penalty: f.NotNegative
    discount: f.Share
    scale: f.Positive | None
    basis: Annotated[bool, Needs("reward=mlp, few inputs and no images")]
    standardise: Annotated[bool, Needs("reward=mlp, cnn or transformer")]
    priority: Annotated[float, Field(ge=0, le=0.99)]
    task_weight: Annotated[f.NotNegative, _AN_AGENT]


class FixedRewardSettings(Part):
    """A reward that does not learn. A method or a learner sets these keys whichever reward it meets."""

    loss: Annotated[Any, LEARNING] = None
    members: Annotated[Any, LEARNING] = None
    teacher_error: Annotated[Any, LEARNING] = None
    basis: Annotated[Any, LEARNING] = None
    standardise: Annotated[Any, LEARNING] = None
    priority: Annotated[Any, LEARNING] = None


class TrueRewardSettings(FixedRewardSettings):
    clip: f.Positive | None
    centre: float
    gain: f.Positive | None


class FrozenSettings(FixedRewardSettings):
    path: f.Location | None
    task_weight: f.NotNegative


def _two(clips: int) -> int:
    if clips != 2:
        raise ValueError("Input should be 2, except with feedback=ranking")
    return clips


class PairSettings(Part):
    clips: Annotated[f.Whole, AfterValidator(_two)]
    keep: bool


class RankingSettings(Part):
    clips: Annotated[f.Whole, Field(ge=2, le=8)]


class RatingSettings(Part):
    clips: Literal[1]


class SimulatedSettings(Part):
    noise: f.NotNegative = 0.0
    beta: f.NotNegative | None
    mistake: f.Share
    discount: f.Share
    skip: f.NotNegative | None
    equal: f.NotNegative


class SlowSettings(Part):
    lead: f.Share | None
    repeat: f.Share
    replay: Annotated[bool, _FILMING]
    cameras: Annotated[f.Envs, _FILMING]


class HumanSettings(SlowSettings):
    instructions: f.Text
    sittings: f.Few | None
    overlap: f.Share
    lease_seconds: f.Positive
    host: f.Text
    port: Annotated[int, Field(ge=0, le=65_535)] | None


class WorkerSettings(SlowSettings):
    concurrency: f.Few
    frames: Annotated[f.Count, Field(le=1_024)]


class ModelSettings(WorkerSettings):
    base_url: Annotated[str, Field(pattern=r"(?i)^https?://[^\s/]\S*$")] | None
    model: f.Text | None
    instructions: f.Text
    frames: Annotated[f.Few, Needs("a task with pictures")]
    frame_size: Annotated[f.Width, Needs("a task with pictures")]
    both_ways: bool
    timeout_seconds: f.Positive
    retries: Annotated[f.Count, Field(le=1_000)]
    request: dict[str, Any]


class OversampledSettings(Part):
    oversample: Annotated[f.Size, Field(le=10_000)]


SECTIONS: dict[str, type[Part]] = {
    "prefrl.envs.gym.gym_task": GymSettings,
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
    "prefrl.rewards.true.ConstantReward": FixedRewardSettings,
    "prefrl.rewards.saved.frozen": FrozenSettings,
    "prefrl.rewards.networks.Mlp": MlpSettings,
    "prefrl.rewards.networks.Cnn": CnnSettings,
    "prefrl.rewards.transformer.Transformer": TransformerSettings,
    "prefrl.text.network.TokenReward": TokenRewardSettings,
    "prefrl.feedback.kinds.Pairs": PairSettings,
    "prefrl.feedback.kinds.Strength": PairSettings,
    "prefrl.feedback.kinds.Ranking": RankingSettings,
    "prefrl.feedback.kinds.Rating": RatingSettings,
    "prefrl.teachers.simulated.Simulated": SimulatedSettings,
    "prefrl.teachers.human.Human": HumanSettings,
    "prefrl.teachers.model.Model": ModelSettings,
    "prefrl.queries.selectors.Entropy": OversampledSettings,
    "prefrl.queries.selectors.Disagreement": OversampledSettings,
    "prefrl.queries.selectors.Auto": OversampledSettings,
}
"""The sections by `_target_`, so that a wrong value is refused before torch is imported."""
_KNOWN_BY: dict[tuple[str, ...], type[Part]] = {
    ("standardise", "encoder", "policy_kwargs"): Sb3Settings,
    **{
        tuple(x.model_fields.keys() - {"target_"}): x
        for x in (TextSettings, RlooSettings, TrainerSettings, HumanSettings)
    },
}
