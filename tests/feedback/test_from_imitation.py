import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from examples import from_imitation
from prefrl.feedback.sources import open_comparisons


def test_converted_preferences_train_a_run(train, monkeypatch):
    first, second = (
        [SimpleNamespace(obs=np.full((6, 3), x, np.float32), acts=np.zeros((5, 1)), rews=np.full(5, x))] * 3
        for x in (0.5, 0.25)
    )
    Path("old.pkl").write_bytes(
        pickle.dumps(SimpleNamespace(fragments1=first, fragments2=second, preferences=[1, 0.5, 0]))
    )
    monkeypatch.setattr("sys.argv", ["from_imitation.py", "old.pkl", "Pendulum-v1", "new.npz"])
    from_imitation.main()
    stored = list(open_comparisons(train("pendulum", {"labels_from": "new.npz"}, labels=0).run_dir))
    assert [(c.p_first, c.query.first.observations[0, 0], c.query.second.true_rewards[0]) for c in stored] == [
        (p_first, 0.5, 0.25) for p_first in (1, 0.5, 0)
    ]
