"""An array that is copied only when a fork writes to it."""

from prefrl.sequences.arrays import Array, is_tensor


class Forkable:
    """Holds an array (logits, say) that `fork` shares between parent and child."""

    _forked: bool

    def __init__(self, array: Array) -> None:
        self.set(array)

    @property
    def forked(self) -> bool:
        """Whether another holder may still see this array."""
        return self._forked

    def fork(self) -> "Forkable":
        """Returns a second holder of the same memory. Both are marked as forked."""
        child = Forkable(self._array)
        self._forked = child._forked = True
        return child

    def read(self) -> Array:
        """Returns the array, which must not be changed. NumPy enforces that, but torch cannot."""
        if is_tensor(self._array):
            return self._array
        view = self._array.view()
        view.flags.writeable = False
        return view

    def write(self) -> Array:
        """Returns the array, which may be changed in place until the next `fork`. A forked holder copies it first."""
        if self._forked:
            self.set(self._array.clone() if is_tensor(self._array) else self._array.copy())
        return self._array

    def set(self, array: Array) -> None:
        """Takes over a new array, which clears the mark."""
        self._array = array
        self._forked = False
