"""Notes how a task's spaces differ from those that our models see, so that exported files can use the task's."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from prefrl.envs.observations import leaves_of
from prefrl.formats.signature import is_image


def native_form(observations: Space, seen: Space, actions: Space, has_masks: bool) -> dict[str, Any]:
    """Returns a signature's `native`, given the task's spaces and the observation space `seen` that `Reading` made.

    The result is plain JSON, and has only the keys in which the two forms differ.
    """
    seen_parts = dict(seen.spaces) if isinstance(seen, spaces.Dict) else {"": seen}
    parts = [
        {"name": name, "path": list(path), **_describe(part), **_conversion(part, seen_parts[name])}
        for path, part in leaves_of(observations)
        if (name := "/".join(map(str, path))) in seen_parts
    ]
    is_nested = not isinstance(actions, spaces.Box) and len(actions.shape or ()) > 1
    return {
        **({"observations": parts} if observations != seen else {}),
        **({"actions": _describe(actions)} if is_nested or np.any(getattr(actions, "start", 0)) else {}),
        **({"masks": True} if has_masks else {}),
    }


def _describe(space: Any) -> dict[str, Any]:
    start = np.asarray(getattr(space, "start", 0))
    return {"shape": list(space.shape), "dtype": str(space.dtype), "start": start.tolist()}


def _conversion(part: Any, seen: Any) -> dict[str, Any]:
    if not is_image(seen) or part == seen:
        return {"seen_shape": list(seen.shape)}
    channels_last = len(part.shape) > 2 and int(np.argmin(part.shape[-3:])) != 0
    return {"seen_shape": list(seen.shape), "gain": 255 / float(part.high.max()), "channels_last": channels_last}
