"""Time every command of the three methods on a small generated input and on one ten times as large.

Prints Markdown tables. Starting Python and importing nerfstudio costs every command but `u4d export` the same. So the
first table gives that once, and the second's commands are forked from a process that has done it.
Inputs and trained runs are kept in --output-dir for the next time.
"""

import multiprocessing
import os
import re
import resource
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from importlib import import_module, reload
from importlib.metadata import EntryPoints, entry_points
from itertools import product
from pathlib import Path
from statistics import fmean
from unittest import mock

import tyro
from measure import run

DOCS = Path(__file__).parents[1] / "docs"
METHODS = {"onthego": "FIELD", "onthego-splat": "SPLATS", "u4d": "CONFIG"}
"""With the word for their runs in the docs."""
SIZES = (1, 10)
_TOKENS = "--pipeline.datamanager.feature-tokens", 300  # The default would shrink as the photos grow in number.


def call(*words: object) -> None:
    sys.argv = list(map(str, words))
    entry_points(group="console_scripts")[sys.argv[0]].load()()


def forked(work: Callable[[], float | None], log: Path) -> tuple[float, float]:
    """Seconds, unless `work` returns its own, and the peak gigabytes of its process."""
    results = multiprocessing.SimpleQueue()

    def child() -> None:
        with log.open("w") as stream:
            for descriptor in 1, 2:
                os.dup2(stream.fileno(), descriptor)
        began = time.perf_counter()
        seconds = work() or time.perf_counter() - began
        results.put((seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"A command failed: see {log}")
    return results.get()


def generate(data: Path, size: int) -> None:
    from nerfstudio_onthego.demo.capture import write_capture
    from u4d_method.demo.rig import write_rig

    if data.name.startswith("rig"):
        write_rig(data, frames=2 * size, cameras=4, width=200, height=160)
    else:
        write_capture(data, photos=12 * size, width=128, height=96)


def first_step(*words: object) -> None:
    """`ns-train`, ended after its first step."""
    from nerfstudio.engine.trainer import Trainer

    with mock.patch.object(Trainer, "_update_viewer_state", side_effect=StopIteration), suppress(StopIteration):
        call(*words)


def viewer_frame(config: Path) -> float:
    """A frame of 512×288, under the tracing with which the viewer can interrupt it."""
    from nerfstudio.cameras.cameras import CameraType
    from nerfstudio.utils.eval_utils import eval_setup
    from nerfstudio.viewer.utils import CameraState, get_camera
    from nerfstudio.viewer_legacy.server.viewer_utils import SetTrace

    def trace(*_: object) -> Callable:
        return trace

    pipeline, seconds = eval_setup(config)[1], []
    for pose in pipeline.datamanager.train_dataset.cameras.camera_to_worlds[:3]:
        camera = get_camera(CameraState(fov=0.7, aspect=16 / 9, c2w=pose, camera_type=CameraType.PERSPECTIVE), 288, 512)
        began = time.perf_counter()
        with SetTrace(trace):
            pipeline.model.get_outputs_for_camera(camera)["rgb"]
        seconds.append(time.perf_counter() - began)
    return fmean(seconds[1:])


def commands(method: str, data: Path, config: Path, out: Path) -> Iterator[tuple[str, Callable[[], float | None]]]:
    people, load = method == "u4d", ("--load-config", config)
    if not people:
        yield (
            "ns-train, first step",
            partial(first_step, "ns-train", method, "--data", data, "--output-dir", out, *_TOKENS),
        )
    yield "ns-eval", partial(call, "ns-eval", *load, "--output-path", out / "eval.json")
    yield "ns-render dataset", partial(call, "ns-render", "dataset", *load, "--output-path", out)
    yield "viewer frame", partial(viewer_frame, config)
    export = partial(call, "u4d" if people else "onthego", "export", *load, "--output-dir", out)
    yield "export", export
    if not people:
        yield "export --mesh", partial(export, "--mesh")
    page = (DOCS / ("u4d-outputs.md" if people else "commands.md")).read_text("utf-8")
    for line in re.findall(rf"^ns-export .*--load-config (?:CONFIG|{METHODS[method]}) .*", page, re.MULTILINE):
        words = shlex.split(line, comments=True)
        places = {"CONFIG": config, METHODS[method]: config, "OUT": out}
        label = f"ns-export {words[1]}{', textured' if 'custom' in words else ''}"
        yield label, partial(call, *(places.get(word, word) for word in words))


def plugin_seconds(log: Path) -> float:
    """What our methods add to `ns-train --help`. Two whole commands differ by more than that from run to run."""
    from nerfstudio.plugins import registry

    hidden = mock.patch.object(registry, "entry_points", lambda group: EntryPoints())
    with hidden:
        import_module("nerfstudio.scripts.train")

    def help_again(context: AbstractContextManager) -> None:
        with context, suppress(SystemExit):
            for name in "nerfstudio.configs.method_configs", "nerfstudio.scripts.train":
                reload(sys.modules[name])
            call("ns-train", "--help")

    rounds = [[forked(partial(help_again, context), log)[0] for context in (nullcontext(), hidden)] for _ in range(3)]
    with_plugin, without = map(min, zip(*rounds, strict=True))
    return with_plugin - without


def time_help(log: Path) -> None:
    print("| command | seconds |\n|---|---|")
    for command in "onthego", "u4d", "ns-train":
        print(f"| `{command} --help` | {run(command, '--help', log=log).seconds:.2f} |", flush=True)
    print(f"| this plugin's part of that | {forked(partial(plugin_seconds, log), log)[0]:.2f} |", flush=True)


def main(
    methods: tuple[str, ...] = tuple(METHODS), only: str = "", output_dir: Path = Path("outputs/benchmarks/commands")
) -> None:
    """Time the commands.

    Args:
        only: A regular expression for the cells to time, named like `onthego-splat 10 ns-eval`, or `help`.
    """
    output_dir = output_dir.resolve()
    output_dir.mkdir(parents=True, exist_ok=True)
    log, out, runs, table = output_dir / "last.log", output_dir / "last-output", output_dir / "runs", {}

    def record(method: str, size: int, label: str, work: Callable[[], float | None]) -> None:
        shutil.rmtree(out, ignore_errors=True)
        seconds, gigabytes = forked(work, log)
        print(f"{method} {size} {label}: {seconds:.3f} s, {gigabytes:.1f} GB", file=sys.stderr, flush=True)
        table.setdefault(label, {}).setdefault(method, []).append(f"{seconds:.2g}")

    if re.search(only, "help"):
        time_help(log)
    for script in "train", "eval", "render", "exporter":
        import_module(f"nerfstudio.scripts.{script}")
    for method, size in product(methods, SIZES):
        data = output_dir / f"{'rig' if method == 'u4d' else 'capture'}-{size}"
        if not any(data.glob("transforms.json")) and not any(data.glob("intri.yml")):
            forked(partial(generate, data, size), log)
        if not any(runs.glob(finished := f"{data.name}/{method}/*/timing.json")):
            train = partial(call, "ns-train", method, "--data", data, "--output-dir", runs, "--vis", "tensorboard")
            flags = () if method == "u4d" else ("--max-num-iterations", 300, *_TOKENS)
            record(method, size, "ns-train, whole (only if not yet trained)", partial(train, *flags))
        for label, work in commands(method, data, max(runs.glob(finished)).with_name("config.yml"), out):
            if re.search(only, f"{method} {size} {label}"):
                record(method, size, label, work)
    print(f"\n| seconds, small / large | {' | '.join(methods)} |\n|{'---|' * (1 + len(methods))}")
    for label, cells in table.items():
        print(f"| {label} | {' | '.join(' / '.join(cells.get(method, ())) for method in methods)} |")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
