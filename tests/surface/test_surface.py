"""What a release offered keeps working, and whatever is added is added on purpose."""

import importlib
from functools import cache
from pathlib import Path

import pytest

from prefrl.targets import locate
from tests.surface.listing import surface

RELEASED, ADDED = (set(Path(__file__).with_name(x).read_text().splitlines()) for x in ("released.txt", "added.txt"))
NO_LONGER_DEFAULTS = ["target stable_baselines3.SAC"]
"""No config names these any more. They must still resolve."""
pytestmark = pytest.mark.xdist_group("surface")
present = cache(surface)


def test_nothing_that_was_released_is_gone():
    assert sorted(RELEASED - present()) == NO_LONGER_DEFAULTS


def test_additions_are_listed():
    """If an addition is meant, put its line into added.txt."""
    assert sorted(present() - RELEASED) == sorted(ADDED)


def test_new_parameters_of_released_functions_are_optional():
    released = {line.split()[1] for line in RELEASED if line.startswith(("export", "member"))}
    new = [line.split() for line in ADDED if line.startswith("parameter")]
    assert [words for words in new if words[1] in released and words[-1] == "required"] == []


@pytest.mark.parametrize("path", sorted(line.split()[1] for line in RELEASED if line.startswith("target")))
def test_released_targets_resolve(path):
    assert callable(locate(path))


@pytest.mark.parametrize(
    "path", ["prefrl.encoders.Encoder", "prefrl.agents.models.Annealed", "prefrl.agents.replay.FrameBuffer"]
)
def test_classes_that_saved_agents_name_can_be_imported_as_pickle_does(path):
    module, _, name = path.rpartition(".")
    assert getattr(importlib.import_module(module), name) is locate(path)
