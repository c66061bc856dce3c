"""Following a run that was moved, copied or renamed after its config.yml got its absolute paths."""

import inspect
import os
from collections.abc import Callable
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

_LOADING_DEPTH = 12


def config_being_loaded() -> Path | None:
    """The file from which the calling config is being built.

    nerfstudio hands YAML the file's text alone and has no hook, so the path is taken from the function that loads it:
    `config_path` in `eval_setup` and in our own, `config.load_config` in `ns-train`.
    """
    frame = inspect.currentframe()
    for _ in range(_LOADING_DEPTH):
        if frame is None or frame.f_back is None:
            break
        if frame.f_globals.get("__name__") == "yaml":
            names = frame.f_back.f_locals
            path = names.get("config_path") or getattr(names.get("config"), "load_config", None)
            return path.resolve() if isinstance(path, Path) else None
        frame = frame.f_back
    return None


def follow(config: Any, run: Path) -> None:
    """Rewrite the paths in a trainer's config, whose run now lies at `run`."""
    old_run, old_outputs = config.get_base_dir(), config.output_dir
    if run.parent.name == config.method_name and (run / "../../../cache").is_dir():
        outputs = run.parent.parent.parent
    else:
        outputs = old_outputs if old_outputs.is_dir() else run

    def find(path: Path) -> Path:
        if not path.is_absolute():
            return path
        if path.is_relative_to(old_run):
            return run / path.relative_to(old_run)
        if path.is_relative_to(old_outputs / "cache"):
            return outputs / path.relative_to(old_outputs)
        moved_along = Path(os.path.normpath(run / os.path.relpath(path, old_run)))
        return next(filter(os.path.exists, (path, run / path.name, run.parent / path.name, moved_along)), path)

    _replace_paths(config, find)
    config.output_dir, config.moved_to = outputs, run


def _replace_paths(config: Any, replace: Callable[[Path], Path]) -> None:
    for name, value in vars(config).items():
        if isinstance(value, Path):
            vars(config)[name] = replace(value)
        elif is_dataclass(value) and not isinstance(value, type):
            _replace_paths(value, replace)
