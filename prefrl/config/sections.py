"""The typed settings of a whole run. Each key is explained in the file of its command under `configs/`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError

from prefrl.config import fields as f
from prefrl.config.fields import Needs, Part, Section
from prefrl.config.keys import unknown_key, without
from prefrl.config.parts import LEARNING, PLAY, AnyPart, TextSettings
from prefrl.errors import UsageError, suggestion

AnySection = TypeVar("AnySection", bound=Section)

_ASKING = Needs("labels to ask, for a reward that learns")
_TABLE = Needs("a table of labels to read")
_POINTERS = Needs("a table of labels that points into episodes")
_TRAINER = Needs("a reward that trains its networks")
_EVALUATING = Needs("eval.episodes, and a task with a reward or env.success")
_RAY = Needs("rollouts=ray")


class DemoSettings(Section):
    share: Annotated[f.Share, _ASKING]
    preferred: Annotated[f.Labels, LEARNING]
    clone_updates: Annotated[f.Count, Field(le=100_000_000)]


class ScheduleSettings(Section):
    initial: f.Share
    until: f.Share
    shape: Any


class DatasetSettings(Section):
    max_pairs: f.Size
    max_bytes: f.Size


class EvalSettings(Section):
    episodes: Annotated[f.Count, Field(le=1_000_000)]
    steps: Annotated[f.Steps | None, Needs("eval.episodes, and a task with a reward that is not text")]
    deterministic: Annotated[bool | None, _EVALUATING]
    max_steps: Annotated[f.Size, Needs("eval.episodes, and a task with a reward that is not text")]
    every: Annotated[f.Steps | None, _EVALUATING]


class CheckpointSettings(Section):
    seconds: f.NotNegative
    keep: f.Size
    grace_seconds: f.NotNegative


class WandbSettings(Section):
    project: f.Text | None
    entity: Annotated[f.Text | None, Needs("wandb.project")]
    mode: Annotated[Literal["online", "offline"] | None, Needs("wandb.project")]


class RolloutSettings(Section):
    """Without workers, the agent plays in the process that trains."""

    workers: f.Few | None = None
    consumers: Annotated[f.Few, _RAY] = 1
    address: Annotated[f.Text | None, _RAY] = None
    timeout: Annotated[f.Positive, _RAY] = 600


class FitMethodSettings(Section):
    """The parts of a method that need no play."""

    crop: Annotated[f.Share, _TRAINER]
    crops: Annotated[f.Few, Needs("a method.crop below 1")]
    filter: Annotated[bool, _TRAINER]
    bootstrap: Annotated[bool, _TRAINER]


class MethodSettings(FitMethodSettings):
    pretrain: Annotated[bool, LEARNING]
    seek: Annotated[bool, Needs("an agent that plays a control task, and a reward that is learned or true")]
    warm_start: Annotated[bool, Needs("method.pretrain")]
    reset_values: Annotated[bool, Needs("method.pretrain without a warm start, and an on-policy agent")]
    reset_updates: Annotated[
        f.Count, Field(le=1_000_000), Needs("method.pretrain without a warm start, and an off-policy agent")
    ]
    explore: f.BelowOne
    bonus: f.NotNegative
    pseudo_labels: Annotated[f.Count, Field(le=1_024), _TRAINER]
    confidence: Annotated[f.Share, Needs("method.pseudo_labels")]
    recent_episodes: Annotated[f.Length | None, PLAY]
    recent_share: Annotated[f.Share, Needs("an agent with a replay buffer")]
    window_bytes: Annotated[f.Size | None, PLAY]


class ColumnSettings(Section):
    prompt: f.Text | None = None
    first: f.Text | None = None
    second: f.Text | None = None
    winner: f.Text | None = None
    first_wins: Any = None
    second_wins: Any = None
    tie: Any = None


class RunSettings(Section):
    """The settings that every recipe has."""

    overflow: Annotated[Literal["error", "skip", "truncate", "keep", "pad"], _TABLE]
    bad_rows: Annotated[Literal["error", "skip"], _TABLE]
    split: Annotated[f.Text | None, _TABLE]
    columns: Annotated[ColumnSettings, Needs("a file of text to read")]
    seed: Annotated[f.Whole, Field(ge=0)]
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
    precision: Literal["auto", "float32", "bfloat16"]
    threads: f.Few | None
    run_dir: f.Location | None
    reward: AnyPart
    feedback: Annotated[AnyPart, LEARNING]


class TrainSettings(RunSettings):
    steps: f.Steps
    labels: Annotated[f.Labels, LEARNING]
    labels_from: Annotated[f.Location | None, LEARNING]
    queries_from: Annotated[f.Location | None, LEARNING]
    demos: f.Location | None
    demo: Annotated[DemoSettings, Needs("demos")]
    fragment_length: Annotated[f.FragmentLength | None, LEARNING]
    warmup_steps: Annotated[f.Count, LEARNING]
    round_steps: f.Size
    window: Annotated[f.Size, Needs("fragments to cut from the agent's play, and no method.recent_episodes")]
    max_pending: Annotated[f.Size, _ASKING]
    wait_seconds: Annotated[f.NotNegative, _ASKING]
    schedule: Annotated[ScheduleSettings, _ASKING]
    dataset: Annotated[DatasetSettings, LEARNING]
    eval: Annotated[EvalSettings, Needs("an env to evaluate in")]
    callbacks: f.Items
    progress: bool
    checkpoint: CheckpointSettings
    wandb: WandbSettings
    env: AnyPart
    agent: AnyPart
    teacher: Annotated[AnyPart, _ASKING]
    queries: Annotated[AnyPart, _ASKING]
    method: MethodSettings
    rollouts: RolloutSettings

    @property
    def plays_text(self) -> bool:
        return isinstance(self.env, TextSettings)


class OfflineSettings(TrainSettings):
    episodes: f.Location | None
    data: Annotated[f.Location | None, LEARNING]
    rows: Annotated[Literal["all", "qlearning"] | None, _POINTERS]


class FitSettings(RunSettings):
    data: f.Location | None
    episodes: Annotated[f.Location | None, _TABLE]
    env: AnyPart = Part(_target_=None)
    fragment_length: Annotated[f.FragmentLength | None, _POINTERS]
    rows: Annotated[Literal["all", "qlearning"] | None, _POINTERS]
    max_tokens: Annotated[f.Size | None, Needs("comparisons of text")]
    holdout: f.BelowOne
    method: FitMethodSettings


COMMANDS: dict[str, type[TrainSettings | FitSettings]] = {
    "train": TrainSettings,
    "offline": OfflineSettings,
    "fit": FitSettings,
}


def command_of(settings: RunSettings) -> str:
    return next(name for name, section in COMMANDS.items() if type(settings) is section)


def settings_of(values: Mapping[str, Any], command: str | None = None) -> TrainSettings | FitSettings:
    """Returns the typed settings of `command`, which by default is told from the keys."""
    command = command or ("train" if "data" not in values else "offline" if "agent" in values else "fit")
    if command == "fit":  # The task that fit takes for its reward network also sets the keys of train.
        playing = [f"method.{name}" for name in MethodSettings.model_fields.keys() - FitMethodSettings.model_fields]
        values = without(values, [*(TrainSettings.model_fields.keys() - FitSettings.model_fields), *playing])
    return validated(COMMANDS[command], values)


def validated(section: type[AnySection], values: Mapping[str, Any], prefix: str = "") -> AnySection:
    """Returns `values` as a typed section, or refuses the first wrong key. `prefix` is the section's own key."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        # Of the alternatives of a union, the one that has the value's type says what is wrong.
        problem = min(error.errors(), key=lambda x: x["type"].endswith("_type"))
    names = [prefix] if prefix else []
    node: Any = values
    for name in map(str, problem["loc"]):
        if isinstance(node, Mapping):  # Below a value, the path goes on with places in a list, or alternatives.
            names, node = [*names, name], node.get(name)
    key, value = ".".join(names), problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            raise unknown_key(key, {prefix: values} if prefix else values)
        case "missing":
            raise UsageError(f"The setting '{key}' is missing. Add it, as in +{key}=VALUE.")
        case "model_type" | "dict_type":
            raise UsageError(f"{key} should be a mapping from names to values; got {value!r:.80}.")
        case "less_than_equal" if problem["ctx"]["le"] > 1:
            raise UsageError(f"{key} is {value!r:.40}, over the limit of {problem['ctx']['le']:,.0f}.")
    hint = suggestion(str(value), str(problem.get("ctx", {}).get("expected", "")).split("'")[1::2])
    raise UsageError(f"{key} should{problem['msg'].partition(' should')[2]}; got {value!r:.80}.{hint}")
