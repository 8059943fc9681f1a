"""SAC with its play on two Ray nodes of one machine, and a worker killed on the way: python -m experiments.on_ray."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import ray
from ray._private.internal_api import get_memory_info_reply, get_state_from_address
from ray.cluster_utils import Cluster

import prefrl
from experiments.record import write
from prefrl.remote.cluster import confined

COSTS = ("shard_bytes", "consumer_bytes", "worker_s", "consumer_s", "gather_s", "rollout_s")


def run(env: str, config: dict[str, Any], folder: Path, kill_at: int) -> dict[str, Any]:
    store, nodes, state = [], set(), get_state_from_address(ray.get_runtime_context().gcs_address)

    def watch(metrics: dict[str, Any]) -> None:
        store.append(get_memory_info_reply(state).store_stats.object_store_bytes_used / 1e6)
        workers = [p for p in psutil.Process().children(recursive=True) if p.name().startswith("ray::Worker")]
        nodes.update(worker.ppid() for worker in workers)
        if len(store) == kill_at:
            workers[0].kill()

    settings = {"rollouts": "ray", "rollouts.consumers": 2, "threads": 1, "progress": False, **config}
    result = prefrl.train(env, run_dir=folder / env, on_round=watch, config=settings)
    rss = [line["rss_bytes"] / 1e6 for line in result.metrics]
    return {
        "settings": settings,
        **{key: result.summary[key] for key in ("true_return", "steps", "labels", "wall_s")},
        "nodes_with_workers": len(nodes),
        "actors_replaced": result.metrics[-1]["actors_replaced"],
        "per_rollout": {key: float(np.median([line[key] for line in result.metrics[2:]])) for key in COSTS},
        "round_s": float(np.median(np.diff([line["wall_s"] for line in result.metrics]))),
        "driver_mb_by_quarter": [max(part) for part in np.array_split(rss, 4)],
        "store_mb_by_quarter": [max(part) for part in np.array_split(store, 4)],
    }


def main(folder: Path) -> None:
    with confined(folder):
        cluster = Cluster()
        cluster.add_node(num_cpus=2, node_ip_address="127.0.0.1", include_dashboard=False)
        cluster.add_node(num_cpus=2, node_ip_address="127.0.0.1")
        ray.init(cluster.address, _node_ip_address="127.0.0.1")
    try:
        figures = {"pendulum": run("pendulum", {"agent": "sac", "rollouts.workers": 4}, folder, kill_at=5)}
    finally:
        ray.shutdown()
        cluster.shutdown()
    write("on_ray", figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ray") as temporary:
        main(Path(temporary))
