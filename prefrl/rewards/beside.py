"""Fits the reward model on another core while the agent plays."""

import os
import pickle
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from prefrl.core import Comparisons


@contextmanager
def fitted_after(reward: Any, dataset: Comparisons) -> Iterator[None]:
    """Leaves `reward` as it is during the block, and then fits it."""
    yield
    reward.fit(dataset)


@contextmanager
def fitted_beside(reward: Any, dataset: Comparisons) -> Iterator[None]:
    """Does what `fitted_after` does, but a forked process works out the model's next state during the block.

    A thread would not do, since both the fit and the agent spend much of their time in Python. If that process fails,
    the fit is repeated here, where its error reaches the user.
    """
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        with open(writing, "wb"), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # The fit needs no lock of any other thread.
            if not (process := os.fork()):
                _fit_and_send(reward, dataset, writing)
        try:
            yield
            state = pipe.read()
        except BaseException:
            os.kill(process, signal.SIGKILL)
            raise
        finally:
            status = os.waitpid(process, 0)[1]
    if status:
        reward.fit(dataset)
    else:
        reward.load_state_dict(pickle.loads(state))


def _fit_and_send(reward: Any, dataset: Comparisons, writing: int) -> NoReturn:
    with suppress(BaseException):
        # Signals are for the run to answer, and a killed run must free its lock and its port at once.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        os.closerange(3, writing)
        os.closerange(writing + 1, os.sysconf("SC_OPEN_MAX"))
        reward.fit(dataset)
        with open(writing, "wb") as pipe:
            pickle.dump(reward.state_dict(), pipe)
        os._exit(0)
    os._exit(1)
