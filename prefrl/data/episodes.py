"""Whole episodes as an NPZ file: demonstrations, or fixed play to ask about."""

import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from prefrl.core import Trajectory
from prefrl.data.npz import new_npz, open_npz, read_array
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature, column_spaces, is_image
from prefrl.formats.storage import check_format

_VERSION = 1


def write_episodes(path: Path, signature: Signature, episodes: Iterable[Trajectory]) -> None:
    header = {"format": "prefrl-episodes", "version": _VERSION, "signature": signature.to_json()}
    with new_npz(path) as put:
        put("header", np.array(json.dumps(header)))
        for number, episode in enumerate(episodes):
            for name, column in {**episode.states, "action": episode.actions, **episode.privileged}.items():
                put(f"{number}/{name}", column)


def read_episodes(location: str | Path, signature: Signature) -> list[Trajectory]:
    """Returns the episodes in the form that agents see. A file without a header is of version 1."""
    path = Path(location).expanduser()
    if not path.is_file():
        raise UsageError(f"There is no file of episodes at {path}.")
    with open_npz(path) as file:
        names = [name.removesuffix(".npy") for name in file.namelist()]
        if "header" in names:
            header = json.loads(str(read_array(file, "header")))
            check_format(path, header, "episodes", _VERSION)
            if "signature" in header:
                signature.require(Signature.from_json(header["signature"]), path)
            names.remove("header")
        columns = defaultdict(list)
        for name in names:
            if not (parts := re.fullmatch(r"(0|[1-9]\d*)/(.+)", name)):
                raise UsageError(f"{path} has the array '{name}'. Name them by episode: 0/obs, 0/action, 1/obs, ...")
            columns[int(parts[1])].append(parts[2])
        if not columns:
            raise UsageError(f"{path} has no episodes.")
        episodes = []
        for number in sorted(columns):
            try:
                episodes.append(_episode(file, number, columns[number], signature))
            except UsageError as error:
                raise UsageError(f"{path}, episode {number}: {error}") from None
    return episodes


def _episode(file: zipfile.ZipFile, number: int, names: list[str], signature: Signature) -> Trajectory:
    columns = {name: read_array(file, f"{number}/{name}") for name in names}
    if "action" not in columns:
        raise UsageError(f"It has {', '.join(names)}, but no 'action'.")
    parts = column_spaces(signature.observation_space)
    for name in parts.keys() & columns.keys():
        column, shape = columns[name], parts[name].shape
        if is_image(parts[name]) and shape != column.shape[1:] == (*shape[1:], shape[0]):
            columns[name] = np.moveaxis(column, -1, 1)
    found = Trajectory.from_arrays(columns)
    signature.check(found)
    states = {name: column.astype(parts[name].dtype, copy=False) for name, column in found.states.items()}
    return Trajectory(states, found.actions.astype(signature.action_space.dtype), found.privileged, episode=number)
