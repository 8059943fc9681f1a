"""A second device on the CPU: its tensors are tagged, and mixing them with others is refused as CUDA refuses it."""

import weakref
from collections import Counter
from typing import ClassVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

OTHER = torch.device("cpu", 1)
_CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "_parse_to", "view_as", "expand_as", "is_set_to"}
_READS = {"item", "tolist", "numpy", "__bool__", "__int__", "__float__", "nonzero", "unique"}
_INDEXING = {"__getitem__", "__setitem__"}
_tagged = weakref.WeakSet()


def _storage(tensor):
    return torch.func.debug_unwrap(tensor).untyped_storage()  # Under vmap, a tensor wraps another.


def is_other(tensor):
    return _storage(tensor) in _tagged


def _is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value.startswith("cpu"))


class SecondDevice(TorchFunctionMode):
    """`crossings` counts the copies to the device, and the reads from it, each of which waits for it."""

    crossings: ClassVar[Counter] = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        attribute = getattr(getattr(function, "__self__", None), "__name__", None) if name == "__get__" else None
        if name == "stack" and hasattr(args[0][0], "batch_size"):  # TensorDict stacks its entries itself.
            with self:
                return args[0][0].__torch_function__(function, types, args, kwargs)
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        there = any(map(is_other, tensors))
        if attribute == "device":
            return OTHER if there else function(*args)
        if name in ("numpy", "__array__") and there and not kwargs.get("force"):
            raise TypeError("A tensor on the second device cannot become an array. Move it to the CPU first.")

        if there and name in _READS:
            self.crossings["reads"] += 1

        named = [x for x in (*args[1:], kwargs.get("device")) if _is_device(x)]
        if name in ("to", "type_as") and isinstance(like := (*args, None)[1], Tensor):
            wanted = is_other(like)
        elif name == "cpu" or named:
            wanted = bool(named) and torch.device(named[0]) == OTHER
        elif name in _CROSSING:
            return function(*args, **kwargs)
        else:
            wanted = there
            # As on CUDA, scalars may stay behind, and so may the indices of a tensor that has moved.
            mixed = [args[0], *args[2:]] if name in _INDEXING and is_other(args[0]) else tensors
            if there and any(isinstance(x, Tensor) and x.ndim and x.numel() and not is_other(x) for x in mixed):
                raise RuntimeError(f"{name} got tensors on two devices.")

        if wanted and not there and (tensors or name in ("tensor", "as_tensor")):
            self.crossings["copies"] += 1
        elif there and not wanted and name in ("to", "cpu"):
            self.crossings["reads"] += 1
        sources = {id(_storage(x)) for x in tensors}

        def placed(result):
            if not isinstance(result, Tensor) or is_other(result) == wanted:
                return result
            if id(_storage(result)) in sources or not _storage(result).resizable():
                result = result if attribute else result.clone()
            if wanted:
                _tagged.add(_storage(result))
            return result

        return tree_map(placed, function(*args, **kwargs))
