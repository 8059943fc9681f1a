"""`prefrl doctor`."""

import argparse
import os
import platform
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from prefrl.errors import TrainingError, UsageError

_EXTRAS = {
    "mujoco": ["mujoco"],
    "dmc": ["dm_control", "shimmy"],
    "metaworld": ["metaworld"],
    "video": ["imageio_ffmpeg", "pygame"],
    "web": ["starlette", "uvicorn", "imageio_ffmpeg"],
    "model": ["openai"],
    "offline": ["minari", "torchrl"],
    "text": ["transformers", "peft", "pyarrow"],
    "onnx": ["onnx", "onnxscript"],
    "joblib": ["hydra_plugins.hydra_joblib_launcher"],
    "slurm": ["hydra_plugins.hydra_submitit_launcher"],
    "optuna": ["hydra_plugins.hydra_optuna_sweeper"],
    "ray": ["ray"],
    "wandb": ["wandb"],
}
_NEEDS = {"kernels": {"device"}, "training": {"device", "locks"}}
"""The checks that must have passed before another is tried."""


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl doctor", description="Checks that this machine can train.")
    parser.add_argument("--device", default="auto", help="cuda makes the lack of a GPU a failure")
    parser.add_argument("--run-dir", type=Path, default=Path("runs"), help="where runs will go; default: runs")
    args = parser.parse_args(arguments)
    folder = args.run_dir.expanduser().absolute()
    folder = next(place for place in (folder, *folder.parents) if place.exists())
    checks: dict[str, Callable[[], str]] = {
        "device": lambda: _device(args.device),
        "kernels": lambda: _kernels(args.device),
        "threads": _threads,
        "locks": lambda: _locks(folder),
        "extras": _extras,
        "rendering": _rendering,
        "training": lambda: _training(folder, args.device),
    }
    failed: list[str] = []
    for name, check in checks.items():
        if _NEEDS.get(name, set()) & {*failed}:
            print(f"{name:10} skipped")
            continue
        try:
            print(f"{name:10} ok      {check()}", flush=True)
        except Exception as error:  # One broken library must not hide the other findings.
            print(f"{name:10} FAILED  {error}", flush=True)
            failed.append(name)
    if failed:
        raise TrainingError(f"These checks failed: {', '.join(failed)}. Their lines above say what to do.")


def _device(device: str) -> str:
    import torch

    from prefrl.compute.hardware import choose_hardware, driver_version

    hardware = choose_hardware(device, "auto")
    name = torch.cuda.get_device_name(hardware.device) if hardware.device.type == "cuda" else platform.machine()
    driver = f"NVIDIA driver {driver_version()}" if driver_version() else "no NVIDIA driver"
    precision = "bfloat16" if hardware.bfloat16 else "float32"
    return f"{hardware.device} ({name}), {precision}; torch {torch.__version__}; {driver}"


def _kernels(device: str) -> str:
    """Runs what images and text need of the device. Training on CartPole does not, and may even stay on the CPU."""
    import torch
    from torch.nn import functional

    from prefrl.compute.hardware import CPU, Hardware, choose_hardware

    library = "Check that torch's CUDA libraries suit the driver, and that LD_LIBRARY_PATH names no others."
    compiler = "torch compiles it with Triton, so install a C compiler or set TORCH_DISABLE_NATIVE_JIT=1."
    kernels: dict[str, tuple[Callable[..., torch.Tensor], list[tuple[int, ...]], str]] = {
        "a convolution": (functional.conv2d, [(8, 4, 20, 20), (16, 4, 3, 3)], library),
        "attention": (functional.scaled_dot_product_attention, [(2, 2, 8, 16)] * 3, library),
        "a batched product": (torch.bmm, [(4, 8, 1), (4, 1, 8)], compiler),
    }

    def run(kernel: Callable[..., torch.Tensor], shapes: list[tuple[int, ...]], hardware: Hardware) -> torch.Tensor:
        """Returns the kernel's output and its gradients, end to end."""
        generator = torch.Generator().manual_seed(0)
        inputs = [torch.randn(shape, generator=generator).to(hardware.device).requires_grad_() for shape in shapes]
        with torch.autocast(hardware.device.type, torch.bfloat16, enabled=hardware.bfloat16):
            output = kernel(*inputs).float()
        gradients = torch.autograd.grad(output.square().sum(), inputs)
        return torch.cat([x.detach().flatten() for x in (output, *gradients)]).cpu()

    hardware = choose_hardware(device, "auto")
    for name, (kernel, shapes, remedy) in kernels.items():
        try:
            found, expected = run(kernel, shapes, hardware), run(kernel, shapes, CPU)
        except Exception as error:  # Triton's are of many classes.
            raise TrainingError(f"Cannot run {name} on {hardware.device} ({error}). {remedy}") from error
        if not (found - expected).norm() < 0.05 * expected.norm():
            raise TrainingError(f"On {hardware.device}, {name} gives other numbers than on the CPU. {library}")
    return f"{', '.join(kernels)} and their gradients on {hardware.device}"


def _threads() -> str:
    from prefrl.compute.hardware import available_cpus

    return f"{available_cpus()} of this machine's {os.cpu_count()} CPUs may be used"


def _locks(folder: Path) -> str:
    from prefrl.runs.directory import choose_directory

    choose_directory(str(folder / ".doctor"), "")
    return f"{folder} is writable, and has file locks"


def _has(module: str) -> bool:
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


def _extras() -> str:
    present = [extra for extra, modules in _EXTRAS.items() if all(map(_has, modules))]
    absent = [extra for extra in _EXTRAS if extra not in present]
    return f"installed: {', '.join(present) or 'none'}; not installed: {', '.join(absent) or 'none'}"


def _rendering() -> str:
    import gymnasium as gym

    from prefrl.envs.camera import allow_no_display, draw

    allow_no_display()
    tasks = {name: task for name, task in (("pygame", "CartPole-v1"), ("mujoco", "InvertedPendulum-v5")) if _has(name)}
    for task in tasks.values():
        with closing(gym.make(task, render_mode="rgb_array")) as env:
            env.reset(seed=0)
            draw(env.render)
    backend = f" (MUJOCO_GL={os.environ.get('MUJOCO_GL', 'glfw')})" * ("mujoco" in tasks)
    return f"drew with {' and '.join(tasks)}{backend}" if tasks else "nothing to try without the video or mujoco extra"


def _training(folder: Path, device: str) -> str:
    from prefrl.config.compose import compose
    from prefrl.recipes.launch import train
    from prefrl.runs.planning import plan

    config = {"device": device, "steps": 2_000, "labels": 10, "env.num_envs": 2, "eval.episodes": 0, "progress": False}
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix=".doctor-", dir=folder, ignore_cleanup_errors=True) as run_dir:
        try:
            summary, _ = train(plan(compose({"env": "cartpole"}, {**config, "run_dir": run_dir})))
        except RuntimeError as error:
            raise UsageError(f"{error} Check that this torch was built for the device.") from error
    return f"{summary['steps']:,} steps of CartPole on {summary['device']} in {time.monotonic() - started:.0f} s"
