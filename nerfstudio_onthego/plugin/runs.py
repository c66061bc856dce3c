"""Training and opening runs from Python, where bad input raises `InputError`."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from nerfstudio.utils.eval_utils import eval_setup

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.plugin.trainer import TrainerConfig

_MODULE = r"(nerfstudio|nerfstudio_onthego|u4d_method)(\.\w+)+"
_EXPECTED_TAG = re.compile(
    rf"tag:yaml.org,2002:python/(tuple|object:{_MODULE}Config|name:({_MODULE}|torch\.optim\.\w+\.Adam\w*)"
    r"|object/apply:(pathlib(\._local)?\.(Posix|Windows)Path|nerfstudio\.utils\.writer\.EventName))"
)


@contextmanager
def _raising_input_errors() -> Iterator[None]:
    """Undo `exit_on_input_error`, which our classes apply because nerfstudio's commands call them directly."""
    try:
        yield
    except SystemExit as ending:
        if isinstance(ending.__context__, InputError | KeyboardInterrupt):
            raise ending.__context__ from ending.__context__.__cause__
        raise


@_raising_input_errors()
def train_run(config: Any) -> Path:
    """Train in this process, with no viewer, and return the run's config.yml."""
    from nerfstudio.scripts.train import train_loop

    config.vis, config.pipeline.datamanager.data = "tensorboard", config.data
    config.set_experiment_name()
    config.set_timestamp()
    started, count = config.timestamp, 1
    while config.get_base_dir().exists():  # Timestamps count whole seconds.
        config.timestamp = f"{started}-{(count := count + 1)}"
    config.save_config()
    train_loop(local_rank=0, world_size=1, config=config)
    return config.get_base_dir() / "config.yml"


@_raising_input_errors()
def open_run(config_path: Path) -> tuple[Any, Any]:
    """The run's config and its trained pipeline.

    nerfstudio's loader builds any Python object that the file names, so the names are checked first.
    """
    remedy = "Pass the config.yml that ns-train wrote for one of this plugin's methods."
    try:
        text = config_path.read_bytes()
        tags = {getattr(event, "tag", None) for event in yaml.parse(text, Loader=yaml.SafeLoader)}
        if foreign := [tag for tag in tags if tag and not _EXPECTED_TAG.fullmatch(tag)]:
            raise InputError(f"{config_path} asks for {foreign[0]}, which no run holds. {remedy}")
        config = yaml.load(text, Loader=yaml.Loader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{config_path} cannot be read ({error}). {remedy}") from error
    if not isinstance(config, TrainerConfig):
        raise InputError(f"{config_path} is not a run of this plugin. {remedy}")
    if config.load_dir != config.get_checkpoint_dir():
        raise InputError(f"{config.get_checkpoint_dir()} holds no checkpoint. Train first, or move the run back there.")
    if not zipfile.is_zipfile(checkpoint := config.load_dir / f"step-{config.load_step:09d}.ckpt"):
        raise InputError(f"{checkpoint} is damaged. Restore it from a copy, or train again.")
    return eval_setup(config_path)[:2]
