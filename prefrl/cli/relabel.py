"""`prefrl relabel`."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from prefrl.episodes.layout import folder_of
from prefrl.errors import UsageError


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "prefrl relabel", description="Writes episodes again, in their own format, with a run's learned reward."
    )
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("file", help="a file of episodes, or a Minari dataset's id or folder")
    parser.add_argument("out", help="the copy; where FILE is a Minari id, a new id or a folder that begins with ./")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args(arguments)

    import numpy as np

    from prefrl.compute.hardware import choose_hardware
    from prefrl.episodes import open_episodes
    from prefrl.play.objective import Scorer
    from prefrl.rewards.batch import micro_batches
    from prefrl.rewards.saved import load_ensemble

    out, source = Path(args.out).expanduser(), Path(args.file).expanduser()
    if not source.exists() and not args.out.startswith((".", "/", "~")) and args.out.rpartition("-v")[2].isdigit():
        out = folder_of(args.out)
    if out.exists():
        raise UsageError(f"{out} exists. Choose another name.")
    if source.is_file() and len({x.suffix.lower() == ".npz" for x in (source, out)}) > 1:
        raise UsageError(f"The copy has the format of {source}. Name it {out.with_suffix(source.suffix)}.")
    model = load_ensemble(args.run_dir, hardware=choose_hardware(args.device, "float32"))
    with closing(open_episodes(args.file, model.signature)) as episodes:
        pieces = (episodes.cut(*block) for episode in range(len(episodes)) for block in episodes.blocks(episode))
        # Short episodes share a batch. A model that reads earlier steps must get the blocks of an episode in turn.
        scorer, groups = Scorer(), micro_batches(pieces, len, model.micro_batch_steps if model.context == 1 else 0)
        rewards = np.concatenate([x.learned_rewards for group in groups for x in scorer.assign(model, group)])
        episodes.layout.write_with(np.split(rewards, episodes.ends[:-1]).__getitem__, out)
    print(f"Wrote {episodes.ends[-1]:,} steps in {len(episodes):,} episodes, with the learned reward, to {out}")
