"""The typed settings of a whole run. Each key is explained in the file of its command under `configs/`."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import ValidationError

from prefrl.config import fields as f
from prefrl.config.fields import Part, Section
from prefrl.config.keys import unknown_key
from prefrl.config.parts import AnyPart
from prefrl.errors import UsageError

AnySection = TypeVar("AnySection", bound=Section)
RowCount = Annotated[str, f.one_of("all", "qlearning")]


class DemoSettings(Section):
    share: f.Share
    preferred: f.Labels
    clone_updates: Annotated[int, f.whole(0, 100_000_000)]


class ScheduleSettings(Section):
    initial: f.Share
    until: f.Share
    shape: Any


class DatasetSettings(Section):
    max_pairs: f.Size
    max_bytes: f.Size


class EvalSettings(Section):
    episodes: Annotated[int, f.whole(0, 1_000_000)]
    deterministic: f.Flag
    max_steps: f.Size
    every: f.Steps | None = None


class CheckpointSettings(Section):
    seconds: f.NotNegative
    keep: f.Size
    grace_seconds: f.NotNegative = 5


class WandbSettings(Section):
    project: f.Text | None
    entity: f.Text | None
    mode: Annotated[str, f.one_of("online", "offline")] | None


class RolloutSettings(Section):
    """Without workers, the agent plays in the process that trains, and the other keys are not used."""

    workers: f.Few | None = None
    consumers: f.Few = 1
    address: f.Text | None = None
    timeout: f.Positive = 600


class MethodSettings(Section):
    pretrain: f.Flag = False
    explore: f.BelowOne = 0.0
    crop: f.Share = 1.0
    pseudo_labels: Annotated[int, f.whole(0, 1_024)] = 0
    confidence: f.Share = 0.99
    bonus: f.NotNegative = 0.0
    filter: f.Flag = False
    filter_each_epoch: f.Flag = False
    warm_start: f.Flag = False
    reset_values: f.Flag = False
    reset_updates: Annotated[int, f.whole(0, 1_000_000)] = 0
    bootstrap: f.Flag = False
    crops: f.Few = 1
    recent_episodes: f.Length | None = None
    recent_share: f.Share = 0.0
    window_bytes: f.Size | None = None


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

    overflow: Annotated[str, f.one_of("error", "skip", "truncate", "keep")] = "error"
    bad_rows: Annotated[str, f.one_of("error", "skip")] = "error"
    split: f.Text | None = None
    columns: ColumnSettings = ColumnSettings()
    seed: f.Seed
    device: f.Device
    precision: f.Precision
    threads: f.Few | None
    run_dir: f.Location | None
    reward: AnyPart
    method: MethodSettings


class TrainSettings(RunSettings):
    steps: f.Steps
    labels: f.Labels
    labels_from: f.Location | None
    queries_from: f.Location | None
    demos: f.Location | None
    demo: DemoSettings
    fragment_length: f.FragmentLength | None
    warmup_steps: Annotated[int, f.whole(0, 2**63)]
    round_steps: f.Size
    window: f.Size
    max_pending: f.Size
    wait_seconds: f.NotNegative = 30
    schedule: ScheduleSettings
    dataset: DatasetSettings
    eval: EvalSettings
    callbacks: f.Items = []  # noqa: RUF012 - pydantic copies it.
    progress: f.Flag
    checkpoint: CheckpointSettings
    wandb: WandbSettings
    env: AnyPart
    agent: AnyPart
    teacher: AnyPart
    queries: AnyPart
    rollouts: RolloutSettings

    @property
    def plays_text(self) -> bool:
        return "reply_tokens" in self.env.as_dict()


class OfflineSettings(TrainSettings):
    episodes: f.Location | None
    data: f.Location | None
    rows: RowCount | None = None


class FitSettings(RunSettings):
    data: f.Location | None
    episodes: f.Location | None = None
    env: AnyPart = Part(_target_=None)
    fragment_length: f.FragmentLength | None = None
    rows: RowCount | None = None
    max_tokens: f.Size | None = None
    holdout: f.BelowOne
    centre: f.Flag


COMMANDS: dict[str, type[TrainSettings | FitSettings]] = {
    "train": TrainSettings,
    "offline": OfflineSettings,
    "fit": FitSettings,
}


def command_of(settings: RunSettings) -> str:
    return next(name for name, section in COMMANDS.items() if type(settings) is section)


def validated(section: type[AnySection], values: Mapping[str, Any], prefix: str = "") -> AnySection:
    """Returns `values` as a typed section, or refuses the first wrong key. `prefix` is the section's own key."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    key = ".".join(map(str, [*filter(None, [prefix]), *problem["loc"]]))
    match problem["type"]:
        case "extra_forbidden":
            raise unknown_key(key, {prefix: values} if prefix else values)
        case "missing":
            raise UsageError(f"The setting '{key}' is missing. Add it, as in +{key}=VALUE.")
        case "value_error":
            raise UsageError(f"{key} {problem['ctx']['error']}")
    raise UsageError(f"{key} must be a mapping from names to values; got {problem['input']!r:.80}.")
