import ale_py
import numpy as np
import pytest
from ale_py import roms

from prefrl import Fragment, Trajectory, UsageError
from prefrl.envs.frames import SCREEN, score_mask
from prefrl.envs.watch import Watch
from tests import toys

# Where each game keeps its score.
SCORE_RAM = {
    "pong": [13, 14],
    "breakout": [76, 77],
    "seaquest": [56, 57, 58],
    "space_invaders": [102, 104],
    "beam_rider": [9, 10, 11],
    "enduro": [43, 44, 45],
    "qbert": [89, 90, 91],
    "freeway": [103],
    "ms_pacman": [121],
    "frostbite": [73, 74],
}


def task(game="pong", **settings):
    return toys.task({"env": {"game": game, **settings}}, env="atari")


def overlap(pixels, size):
    """Which pixels of a resized screen blend in any of `pixels`."""
    rows, columns = (
        (np.arange(n)[None] * size < (np.arange(size)[:, None] + 1) * n)
        & ((np.arange(n)[None] + 1) * size > np.arange(size)[:, None] * n)
        for n in SCREEN
    )
    return rows.astype(int) @ pixels @ columns.T > 0


@pytest.mark.slow
@pytest.mark.parametrize("game", SCORE_RAM)
def test_no_pixel_that_depends_on_the_score_survives(game):
    ale = ale_py.ALEInterface()
    ale.setLoggerMode(ale_py.LoggerMode.Error)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(str(roms.get_rom_path(game)))
    changed = np.zeros(SCREEN, bool)
    for action in (1, 5, 5, 3) * 2:  # Q*bert shows no score until it has one.
        for _ in range(50):
            ale.act(action)
        state, screens = ale.cloneState(), []
        for value in (0x00, 0x01, 0x08, 0x12, 0x14) if game == "pong" else (0x00, 0x01, 0x11, 0x28, 0x88):
            ale.restoreState(state)
            for address in SCORE_RAM[game]:
                one_digit = (game, address) in (("breakout", 76), ("enduro", 45))
                ale.setRAM(address, value % 16 if one_digit else value)
            ale.act(0)
            ale.act(0)
            screens.append(ale.getScreenGrayscale().reshape(SCREEN))
        changed |= np.ptp(screens, axis=0) > 0
        ale.restoreState(state)
    assert changed.any()
    for size in (42, 84):
        assert not (overlap(changed, size) & ~score_mask(game, size, size)).any()


@pytest.fixture(scope="module")
def games():
    """Two emulators of Breakout, one of which plays worse, so that their games end at different steps."""
    breakout = task("breakout", subtract_background=False)
    env, raw = Watch(breakout.make(2, "train")), breakout.emulator(2)
    env.reset(seed=0)
    raw.reset(seed=0)
    actions = np.random.default_rng(0).integers(4, size=(500, 2))
    return breakout, [(env.step(action), raw.step(action), env.finished) for action in actions]


@pytest.mark.slow
def test_the_agent_sees_no_end_and_no_score(games):
    breakout, steps = games
    assert sum(bool(finished) for *_, finished in steps) >= 3
    for (observations, _, terminated, truncated, _), *_ in steps:
        assert not (terminated | truncated).any()
        assert not observations[..., breakout.mask].any()
        assert observations.any(axis=(2, 3)).all()


def test_a_game_ends_on_its_own_last_frame_and_the_next_repeats_its_first(games):
    breakout, steps = games
    ends = [(step, index) for step, (*_, finished) in enumerate(steps[:-1]) for index in finished]
    assert {index for _, index in ends} == {0, 1}
    for step, index in ends:
        (shown, *_), (first, *_, info), _ = steps[step]
        assert np.array_equal(shown[index, -1], info["final_obs"][index, 0] * ~breakout.mask)
        assert (steps[step + 1][0][0][index, :3] == first[index] * ~breakout.mask).all()


def test_returns_are_unclipped_scores_of_whole_games():
    env = Watch(task("space_invaders").make(1, "train"))
    env.reset(seed=0)
    points = []
    while not env.finished:
        points.append(env.step(np.ones(1, int))[1][0])
    assert max(points) > 1
    assert env.finished == {0: sum(points)}
    assert len(points) > 400  # A life lasts far less.


def test_a_horizon_truncates():
    env = task(horizon=3).make(1, "train")
    env.reset(seed=0)
    assert [env.step(np.zeros(1, int))[3][0] for _ in range(6)] == [False, False, True] * 2


def test_a_game_without_a_preset_is_masked_too_and_refuses_labels_that_showed_the_score():
    masked, bare = task("ALE/Freeway-v5"), task("freeway", mask_score=False)
    assert masked.rom == "freeway" and masked.mask.any() and bare.mask is None
    with pytest.raises(UsageError, match=r"env\.mask_score"):
        masked.signature.require(bare.signature, "labels")


def test_life_loss_endings_cannot_be_turned_on():
    with pytest.raises(UsageError, match=r"no env\.kwargs\.episodic_life"):
        task(kwargs={"episodic_life": True})


def test_pong_fragments_at_84x84_take_under_5_kb():
    env = task(size=84).make(1, "train")
    actions = np.random.default_rng(0).integers(6, size=200)
    frames = [env.reset(seed=0)[0]] + [env.step(action[None])[0] for action in actions]
    played = Trajectory({"obs": np.concatenate(frames)}, actions)
    assert np.mean([len(Fragment.copy_of(played.cut(i, i + 25)).public) for i in range(0, 200, 25)]) < 5_000


def test_each_lost_life_costs_the_penalty_in_training_and_no_score():
    breakout = task("breakout", life_penalty=10.0)
    rewards, scores = {}, {}
    for purpose in ("train", "evaluate"):
        env, rewards[purpose] = Watch(breakout.make(1, purpose)), []
        env.reset(seed=0)
        for action in np.random.default_rng(1).integers(4, size=(2_000, 1)):
            rewards[purpose].append(env.step(action)[1][0])
            if len(env.scoreboard.returns) == 2:
                break
        scores[purpose] = list(env.scoreboard.returns)
    costs = np.subtract(rewards["evaluate"], rewards["train"])
    assert costs[costs != 0].tolist() == [10.0] * 10  # Two games of five lives.
    assert scores["train"] == scores["evaluate"] and sum(scores["train"]) == sum(rewards["evaluate"]) > 0


def test_a_frozen_game_loses_no_more_lives():
    env = task("breakout", life_penalty=1.0, horizon=400, on_end="absorb").make(1, "train")
    env.reset(seed=0)
    assert sum(env.step(np.ones(1, int))[1][0] < 0 for _ in range(400)) == 5


def test_a_reward_is_not_learned_on_a_bare_game_that_shows_its_score(cli):
    status, _, errors = cli("train env=gym env.id=ALE/SpaceInvaders-v5")
    assert status == 2 and "Use env=atari env.game=space_invaders" in errors
    assert cli("train env=gym env.id=ALE/SpaceInvaders-v5 reward=true env.horizon=50 dry_run=true")[0] == 0
