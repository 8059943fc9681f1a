"""The example's array and a submitit sweep on a real Slurm of one node: python -m experiments.slurm.

Run it as root, with Debian's slurmctld, slurmd, slurm-client and munge installed and none of them running. The daemons
get a network namespace that has only loopback. It takes about ten minutes, most of them spent waiting.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from experiments.record import write
from experiments.same_weights import ROOT, same
from prefrl.runs.directory import read_metrics

WORK = ["env=cartpole", "steps=40000", "labels=60", "threads=1", "eval.episodes=0"]
WORK += ["callbacks=[experiments.slurm.dawdle]"]
SEEDS = range(3)
_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=3
PartitionName=low Nodes=ALL Default=YES PriorityTier=1 GraceTime=10
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def dawdle(view: Any) -> None:
    """A callback that makes a short run outlast a time limit."""
    time.sleep(float(os.environ.get("DAWDLE", 0)))


def run(*command: object, **options: Any) -> str:
    return subprocess.run([*map(str, command)], check=True, text=True, stdout=subprocess.PIPE, **options).stdout.strip()


@contextmanager
def slurm(folder: Path) -> Iterator[None]:
    (folder / "slurm.conf").write_text(_CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder))
    os.environ |= {"SLURM_CONF": str(folder / "slurm.conf"), "PYTHONPATH": str(ROOT)}
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", "192.0.2.1/32", "dev", "lo")  # Slurm's name lookups want an address besides 127.0.0.1.
    run("mungekey", "--create", f"--keyfile={folder}/munge.key")
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    with ExitStack() as stack:
        for daemon in (
            ["munged", "-Ff", f"--socket={folder}/munge.socket", *files],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ):
            process = stack.enter_context(subprocess.Popen(daemon, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
            wait_for((folder / "munge.socket").exists)
        wait_for(lambda: "idle" in run("sinfo", "-ho", "%t"))
        stack.callback(run, "scancel", "--user=root")
        yield


def wait_for(condition: Callable[[], object], seconds: float = 900) -> None:
    """Meanwhile it spares requeued jobs the two minutes for which Slurm would hold them back."""
    deadline, hurried = time.monotonic() + seconds, dict[str, float]()
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(run("squeue"))
        time.sleep(1)
        for line in run("squeue", "-hro", "%i %r").splitlines() if Path("submitted").exists() else ():
            if line.endswith("BeginTime") and time.monotonic() - hurried.get(line, 0) > 20:
                hurried[line] = time.monotonic()
                subprocess.run(["scontrol", "update", f"JobId={line.split()[0]}", "StartTime=now+5"], check=False)


def array() -> dict[str, Any]:
    """Each sitting has two minutes, and is signalled a minute or more before their end."""
    script = Path("array.sbatch")
    script.write_text((ROOT / "examples/slurm.sbatch").read_text().replace("#SBATCH --gpus=1\n", ""))
    limits = ["--array=0-2", "--cpus-per-task=1", "--time=2", "--signal=USR2@60", "--job-name=cut"]
    job = run("sbatch", "--parsable", *limits, script, *WORK, env={**os.environ, "DAWDLE": "13"})
    Path("submitted").touch()
    wait_for(lambda: not run("squeue", "-h"))
    logs = [Path(f"slurm-{job}_{seed}.out").read_text() for seed in SEEDS]
    return {
        "times_cut": [log.count("Resuming at step") for log in logs],
        "finished_tasks_run_again": sum(log.count("Already finished") for log in logs),
        "same_weights": [same(Path(f"runs/whole/{seed}"), Path(f"runs/cut/{seed}")) for seed in SEEDS],
    }


def sweep() -> dict[str, Any]:
    """A job of a higher partition takes the whole node while the sweep runs."""
    launcher = ["hydra/launcher=submitit_slurm", "hydra.launcher.cpus_per_task=1", "hydra.launcher.max_num_timeout=5"]
    command = ["prefrl", "train", "-m", *WORK, "seed=0,1,2", *launcher, "run_dir=runs/preempted"]
    with subprocess.Popen(command, env={**os.environ, "DAWDLE": "12"}) as driver:
        wait_for(lambda: sum(len(read_metrics(x)) > 1 for x in Path("runs/preempted").glob("*seed*")) == len(SEEDS))
        run("sbatch", "--partition=urgent", "--exclusive", "--wrap=true")
        wait_for(lambda: driver.poll() is not None)
    logs = "".join(path.read_text() for path in Path("runs/sweep/.submitit").rglob("*_log.*"))
    folders = [next(Path("runs/preempted").glob(f"*seed={seed}*")) for seed in SEEDS]
    weights = [same(Path(f"runs/whole/{seed}"), own) for seed, own in zip(SEEDS, folders, strict=True)]
    return {"status": driver.returncode, "resumed": logs.count("Resuming at step"), "same_weights": weights}


if __name__ == "__main__":
    if sys.argv[1:] != ["--isolated"]:
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", "experiments.slurm", "--isolated"])
    scratch = Path(tempfile.mkdtemp(prefix="slurm"))
    print(f"The logs are in {scratch}.")
    os.chdir(scratch)
    with slurm(scratch):
        run("prefrl", "train", "-m", *WORK, "seed=0,1,2", "run_dir=runs/whole/${seed}")
        write("slurm", {"slurm": run("sinfo", "--version"), "array": array(), "submitit": sweep()})
