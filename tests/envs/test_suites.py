from contextlib import closing

import numpy as np
import pytest

from prefrl import UsageError
from tests import toys
from tests.runs.test_resuming import stop

pytestmark = pytest.mark.slow

PPO = {"agent.n_steps": 32, "agent.batch_size": 32, "agent.n_epochs": 1, "eval.max_steps": 5, "env.horizon": 24}


@pytest.fixture(params=[("dmc", "walker-walk"), ("metaworld", "button-press")], ids=lambda x: x[0])
def suite(request):
    if request.param[0] == "metaworld":  # It pins another MuJoCo, and so is not among the extras for development.
        pytest.importorskip("metaworld")
    return request.param


def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(suite, train):
    config = {**PPO, "env.task": suite[1], "learner": "classic", "env.on_end": "reset"}
    unbroken = train(suite[0], config, agent="ppo")
    stop(train, suite[0], config, agent="ppo")
    assert toys.same_weights(train(suite[0], config, agent="ppo", run_dir="run").agent.policy, unbroken.agent.policy)
    assert ("success_rate" in unbroken.summary) == (suite[0] == "metaworld")


def test_clips_are_drawn_by_replaying(suite):
    with closing(toys.task({"env.task": suite[1]}, env=suite[0]).camera(1, replay=True)) as camera:
        assert not camera.live


def test_shimmys_own_ids_work_and_a_mistyped_task_gets_a_hint(train):
    assert np.isfinite(train("shimmy:dm_control/cartpole-swingup-v0", PPO, agent="ppo").summary["true_return"])
    with pytest.raises(UsageError, match="Did you mean 'walker-walk'"):
        train("dmc", {"env.task": "walker_walk"}, agent="sac")
