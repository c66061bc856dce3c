"""The `onthego` command. It imports the rest on use, so that `--help` answers at once."""

import warnings
from pathlib import Path

import tyro

from nerfstudio_onthego.core.errors import exit_on_input_error


def demo(output_dir: Path = Path("outputs/demo"), steps: int = 1250) -> None:
    """Generate a small scene with passers-by, train on it, and leave a before-and-after picture.

    Args:
        output_dir: Where the capture, the run and the picture go.
        steps: Training steps.
    """
    from nerfstudio_onthego.plugin.demo import run_demo

    run_demo(output_dir, steps)


def export(load_config: Path, output_dir: Path, mesh: bool = False) -> None:
    """Write every camera's view of the static scene, each training photo's mask and uncertainty, and a report.

    Args:
        load_config: The run's config.yml.
        output_dir: Where renders/, masks/, uncertainty/ and report.html go.
        mesh: Also write mesh.ply, a coloured mesh in the capture's own frame.
    """
    from nerfstudio_onthego.api import load

    load(load_config).export(output_dir, mesh=mesh)


@exit_on_input_error()
def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)  # nerfstudio's use of torch, which users can do nothing about
    tyro.extras.subcommand_cli_from_dict({"demo": demo, "export": export}, description="NeRF On-the-go.")
