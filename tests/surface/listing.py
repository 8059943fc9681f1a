"""Lists the public surface, one fact a line: python -m tests.surface.listing."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import re
from pathlib import Path

import hydra
from omegaconf import OmegaConf

import prefrl
from prefrl.cli import main

PACKAGE = Path(prefrl.__file__).parent
CONFIGS = PACKAGE.parent / "configs"


def parameters(name, function):
    """A parameter's line has its position, unless it is keyword-only, and says whether it may be left out."""
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if own.kind is own.KEYWORD_ONLY else place
        yield f"parameter {name} {own.name} {where} {'required' if own.default is own.empty else 'optional'}"


def exports():
    for package in ("prefrl", "prefrl.sequences", "prefrl.text"):
        module = importlib.import_module(package)
        for name in module.__all__:
            value, path = getattr(module, name), f"{package}.{name}"
            yield f"export {path}"
            if inspect.isfunction(value) or (inspect.isclass(value) and "__init__" in vars(value)):
                yield from parameters(path, value)
            if not inspect.isclass(value):
                continue
            fields = [x.name for x in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
            for member in sorted(x for x in {*vars(value), *fields} if not x.startswith("_")):
                yield f"member {path}.{member}"
                if inspect.isfunction(getattr(value, member, None)):
                    yield from parameters(f"{path}.{member}", getattr(value, member))


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main(arguments)
    return output.getvalue()


def commands():
    for command in re.findall(r"^  (\w+)", printed("--help"), re.MULTILINE):
        yield f"command {command}"
        for flag in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", printed(command, "--help")):
            yield f"flag {command} {flag}"


def keys(config, prefix=""):
    for name, value in config.items():
        yield f"target {value}" if name == "_target_" and value else f"key {prefix}{name}"
        if isinstance(value, dict):
            yield from keys(value, f"{prefix}{name}.")


def settings():
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        yield from (f"fit {line}" for line in keys(OmegaConf.to_container(hydra.compose("fit"))))
        for path in CONFIGS.glob("*/*.yaml"):
            group, option = path.parent.name, path.stem
            yield f"option {group}={option}"
            if group != "preset":
                config = hydra.compose("train", [f"{k}='{v}'" for k, v in {"env": "gym", group: option}.items()])
                yield from keys(OmegaConf.to_container(config))


def routes():
    source = "".join(path.read_text() for path in (PACKAGE / "teachers").rglob("*.py"))
    yield from (f"route {path}" for path in re.findall(r'(?:Route|_post)\("(/[^"]*)"', source))


def surface():
    return {*exports(), *commands(), *settings(), *routes()}


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
