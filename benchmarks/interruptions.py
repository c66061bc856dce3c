"""Kill each method at random moments, press Ctrl-C, or fill its disk; run it again; and check what is left.

Inputs are tiny and generated. A job is `ns-train` and the export. Every attempt is a fork of this process, which has
already loaded the libraries and kernels, and goes on in the output folder that the last one left. Moments are dealt
out over the stages, so that short ones are hit as often as training. Prints a line of JSON a trial; a fault fails it.
"""

import os

# Thread pools do not survive a fork.
os.environ |= {"OMP_NUM_THREADS": "1", "NUMBA_THREADING_LAYER": "workqueue", "OPENCV_FOR_THREADS_NUM": "1"}

import itertools
import json
import random
import select
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np
import psutil
import torch
import tyro
import yaml
from nerfstudio.configs.method_configs import all_methods
from nerfstudio.scripts import train
from PIL import Image

from nerfstudio_onthego import api as onthego
from nerfstudio_onthego.core.errors import exit_on_input_error
from nerfstudio_onthego.core.files import atomic_path
from nerfstudio_onthego.core.images import read_rgb
from nerfstudio_onthego.demo.capture import write_capture
from u4d_method import api as u4d
from u4d_method.demo.rig import write_rig

Method = Literal["onthego", "onthego-splat", "u4d"]
Blow = Literal["kill", "ctrl-c", "full-disk"]

STEPS, STEPS_PER_SAVE = 60, 10
_INPUTS = {"onthego": "photos", "onthego-splat": "capture", "u4d": "rig"}
_READERS = {
    ".ckpt": torch.load,
    ".npy": np.load,
    ".npz": lambda path: dict(np.load(path)),
    ".json": lambda path: json.loads(path.read_bytes()),
    ".yml": lambda path: yaml.load(path.read_bytes(), yaml.BaseLoader)["vis"],
    ".png": lambda path: Image.open(path).load(),
    ".jpg": lambda path: Image.open(path).load(),
}


@dataclass
class Job:
    method: Method
    data: Path
    folder: Path
    workers: int
    is_trained: bool = False

    @property
    def run(self) -> Path:
        return self.folder / "take" / self.method / "run"

    def perform(self, *, resume: bool) -> None:
        """What `ns-train` does once it has read its flags, and then the export."""
        config: Any = deepcopy(all_methods[self.method])
        config.data, config.output_dir, config.vis = self.data, self.folder, "tensorboard"
        config.experiment_name, config.timestamp = "take", "run"
        if self.method == "u4d":
            config.pipeline.datamanager.settings.workers = self.workers
        else:
            config.max_num_iterations, config.steps_per_save = STEPS, STEPS_PER_SAVE
            config.pipeline.datamanager.train_num_rays_per_batch, config.pipeline.datamanager.feature_tokens = 512, 50
            config.pipeline.datamanager.dataparser.downscale_factor = 4 if self.method == "onthego" else 2
        if self.method == "onthego":
            config.pipeline.model.radiance.log2_rows, config.pipeline.model.radiance.proposal_side = 13, 32
        # A finished U4D run refuses to be overwritten, so only an unfinished one is given the same command.
        if any(self.run.glob("*/*.ckpt")) and (resume or self.method == "u4d"):
            config.load_config = self.run / "config.yml"
        if not self.is_trained:
            train.main(config)
        with exit_on_input_error():
            sys.audit("benchmark.trained")
            (u4d if self.method == "u4d" else onthego).load(self.run / "config.yml").export(self.folder / "export")

    def stage_of(self, path: Path) -> str:
        first, second, *_ = *path.relative_to(self.folder).parts, ""
        if first != "take":
            return second if first == "cache" else first
        name = path.relative_to(self.run).parts[0].removeprefix(".next-").replace("nerfstudio_models", "checkpoint")
        return "the run's poses" if name.startswith("poses-") else name


@dataclass
class Attempt:
    """A job in a process of its own, which reports where it is whenever it begins or ends a write."""

    job: Job
    log: Path
    resume: bool
    pid: int = field(init=False)

    def __post_init__(self) -> None:
        self._reports, report = os.pipe()
        sys.stdout.flush()
        self.pid = os.fork()
        if not self.pid:
            self._work(report)
        os.close(report)

    def next_stage(self, deadline: float | None) -> str | None:
        """None once the deadline has passed, and an empty name once the job has ended."""
        if deadline and not select.select([self._reports], [], [], max(deadline - time.monotonic(), 0))[0]:
            return None
        return os.read(self._reports, 64).decode().strip()

    def wait(self) -> tuple[int, list[str]]:
        """The exit status, and the stages that were reported but not yet read."""
        stages = list(iter(lambda: self.next_stage(None), ""))
        os.close(self._reports)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]), stages

    def _work(self, report: int) -> NoReturn:
        def listen(event: str, arguments: tuple) -> None:
            stage = "export" if event == "benchmark.trained" else None
            if event == "tempfile.mkdtemp":
                frames = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "atomic_path"]
                stage = self.job.stage_of(frames[0].f_locals["path"]) if frames else None
            elif event == "os.rename" and str(arguments[1]).endswith(".ckpt") and self.job.method != "u4d":
                stage = "training"
            if stage:
                os.write(report, stage.ljust(64).encode())

        status: Any = 0
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for stream in 1, 2:
                os.dup2(os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644), stream)
            sys.addaudithook(listen)
            self.job.perform(resume=self.resume)
        except SystemExit as ending:
            status = ending.code
        except BaseException:
            status = traceback.format_exc()
        finally:
            if isinstance(status, str):
                print(status, file=sys.stderr)
            sys.stdout.flush()
            os._exit(1 if isinstance(status, str) else status or 0)


def time_stages(job: Job, log: Path) -> dict[str, float]:
    """Seconds that an undisturbed job spends in each stage, in their order."""
    attempt, seconds = Attempt(job, log, resume=False), dict[str, float]()
    times = [(stage, time.monotonic()) for stage in iter(lambda: attempt.next_stage(None), "")]
    if attempt.wait()[0]:
        sys.exit(f"The undisturbed run failed: see {log}")
    for (stage, began), (_, ended) in itertools.pairwise([*times, ("", time.monotonic())]):
        seconds[stage] = seconds.get(stage, 0) + ended - began
    for repeated in {"checkpoint", "training"}.intersection(seconds):
        seconds[repeated] /= sum(stage == repeated for stage, _ in times)
    return seconds


def strike(attempt: Attempt, blow: Blow, targets: list[str], delay: float) -> tuple[int, str]:
    """`delay` seconds after the job enters one of `targets`. Returns its status, and the stage that was hit."""
    deadline, reached, ballast = None, "", attempt.job.folder.parent / "ballast"
    while stage := attempt.next_stage(deadline):
        reached = stage
        attempt.job.is_trained |= stage == "export"
        if stage in targets and not deadline:
            deadline = time.monotonic() + delay
    workers = psutil.Process(attempt.pid).children(recursive=True)
    if stage is None and blow == "full-disk":
        with suppress(OSError), ballast.open("wb", buffering=0) as stream:
            while stream.write(bytes(1 << 20)):
                pass
    elif stage is None and blow == "ctrl-c":
        for pid in attempt.pid, *(worker.pid for worker in workers):  # As a terminal does.
            os.kill(pid, signal.SIGINT)
    elif stage is None:
        os.kill(attempt.pid, signal.SIGKILL)
    status, later = attempt.wait()
    attempt.job.is_trained |= "export" in later
    ballast.unlink(missing_ok=True)
    began = time.monotonic()
    while any(map(is_alive, workers)):
        if time.monotonic() > began + 60:
            sys.exit(f"Workers outlived their run: {workers}")
        time.sleep(0.1)
    return status, reached


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def damaged(folder: Path) -> Iterator[str]:
    """Files outside scratch that cannot be read to their end."""
    for path in folder.rglob("*"):
        if path.suffix in _READERS and ".partial-" not in str(path):
            try:
                _READERS[path.suffix](path)
            except Exception as error:
                yield f"{path} is damaged: {error}"


def misreported(blow: Blow, status: int, output: str) -> Iterator[str]:
    if status not in (0, {"kill": -signal.SIGKILL, "ctrl-c": 130, "full-disk": 1}[blow]) or "Traceback" in output:
        yield f"status {status}, ending with {output[-300:]}"
    elif status == 1 and "cannot be written" not in output.splitlines()[-1]:
        yield f"the full disk was reported as {output.splitlines()[-1]}"


def quality(job: Job, reference: Job) -> float:
    """For U4D, the least IoU of a mask with the undisturbed run's. Otherwise the dB gained on that run's renders."""

    def pictures(of: Job, kind: str) -> list[np.ndarray]:
        return [read_rgb(path).astype(float) for path in sorted((of.folder / "export" / kind).rglob("*.png"))]

    def psnr(of: Job) -> float:
        paths = sorted((of.folder / "export/renders").glob("*.png"))
        photos = [next(of.data.rglob(f"{path.stem}.*")) for path in paths]
        pairs = zip(pictures(of, "renders"), photos, strict=True)
        errors = [np.mean((render - read_rgb(photo, render.shape[1::-1])) ** 2) for render, photo in pairs]
        return float(10 * np.log10(255**2 / np.mean(errors)))

    if job.method != "u4d":
        return psnr(job) - psnr(reference)
    pairs = zip(pictures(job, "masks"), pictures(reference, "masks"), strict=True)
    return min(float(((own == other) & (own > 0)).sum() / (own + other > 0).sum()) for own, other in pairs)


def unsound(job: Job, reference: Job) -> Iterator[str]:
    def listing(of: Job) -> set[Path]:
        return {path.relative_to(of.folder) for path in (of.folder / "export").rglob("*")}

    if differing := listing(job) ^ listing(reference):
        yield f"only one of the exports has {min(differing)}"
    elif (score := quality(job, reference)) < (0.99 if job.method == "u4d" else -1):
        yield f"the result scores {score:.3f} against the undisturbed run"
    yield from (f"{path} was left behind" for path in job.folder.rglob(".partial-*"))


def trial(reference: Job, disk: Path, blow: Blow, count: int, seconds: dict[str, float], logs: Path) -> dict[str, Any]:
    stages, dice = list(seconds), random.Random(f"{reference.method} {blow}")
    plan = [int((index + 0.5) * len(stages) / count) for index in range(count)]
    hits, faults, scores, mid_write = Counter[str](), list[str](), list[float](), 0
    job = Job(reference.method, reference.data, disk / "output", reference.workers)
    for number in itertools.count():
        log, scratch = logs / f"{job.method}-{blow}-{number:02d}.log", set(job.folder.rglob(".partial-*"))
        for path in scratch:  # A real command takes this long to start, and a fork no time.
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
        attempt, is_last = Attempt(job, log, resume=dice.random() < 0.8), not plan
        if plan:
            delay = dice.uniform(0, seconds[stages[plan[0]]] / plan.count(plan[0]))
            # A stage that is already cached passes its turn to the next.
            status, stage = strike(attempt, blow, stages[plan[0] :], delay)
        else:
            status, stage = attempt.wait()[0], "the last attempt"
        found = [*misreported(blow, status, log.read_text()), *damaged(job.folder)]
        if status and plan:
            hits[stage] += 1
            mid_write += bool(set(job.folder.rglob(".partial-*")) - scratch)
            plan.pop(0)
        elif status:
            found.append("the job cannot be finished")
        else:
            found += unsound(job, reference)
            scores.append(round(quality(job, reference), 3))
            shutil.rmtree(job.folder)
            job.is_trained = False
        faults += [f"{log.name}, in {stage}: {fault}" for fault in found]
        if is_last:
            break
        if not status:  # It ended before the blow fell, so that is dealt anew.
            plan = sorted([dice.randrange(len(stages)), *plan[1:]]) if number < 2 * count else []
    shutil.rmtree(job.folder, ignore_errors=True)
    return {"hits": hits.total(), "stages": hits, "left_scratch": mid_write, "quality": scores, "faults": faults}


def write_inputs(folder: Path) -> None:
    with atomic_path(folder) as scratch:
        write_capture(scratch / "capture", photos=8, width=128, height=96)
        write_capture(scratch / "posed", photos=16, width=320, height=240, figures=0)
        (scratch / "posed/images").rename(scratch / "photos")
        shutil.rmtree(scratch / "posed")
        write_rig(scratch / "rig", frames=4, cameras=4, width=200, height=160)


def main(
    methods: tuple[Method, ...] = ("onthego", "onthego-splat", "u4d"),
    kills: int = 20,
    interrupts: int = 10,
    full_disks: int = 10,
    workers: int = 1,
    inputs: Path | None = None,
    small_disk: Path | None = None,
) -> None:
    """Disturb runs, and compare their results with an undisturbed one's.

    Args:
        methods: Which to try.
        kills: SIGKILLs for each method.
        interrupts: Ctrl-Cs for each.
        full_disks: How often the small disk fills up under each, if there is one.
        workers: U4D's processes. Stages that run in other processes count as the one before.
        inputs: Where the inputs are, or are to be generated. It may be read-only once they exist.
        small_disk: An empty file system of 64 MB or more, such as a tmpfs, which is filled to the brim.
    """
    if small_disk and shutil.disk_usage(small_disk).total > 2**31:
        sys.exit(f"{small_disk} is too large to fill. Give --small-disk a file system of under 2 GB.")
    counts: dict[Blow, int] = {"kill": kills, "full-disk": full_disks if small_disk else 0, "ctrl-c": interrupts}
    work, failed = Path(tempfile.mkdtemp(prefix="interruptions-")), False
    inputs = (inputs or work / "inputs").resolve()
    with (work / "start.log").open("w") as start_log, redirect_stdout(start_log):
        if not inputs.exists():
            write_inputs(inputs)
        for method in methods:
            Job(method, inputs / _INPUTS[method], work / f"warm-{method}", 1).perform(resume=False)
    references = [Job(method, inputs / _INPUTS[method], work / method, workers) for method in methods]
    seconds = {job.method: time_stages(job, work / f"{job.method}.log") for job in references}
    for blow, reference in itertools.product(filter(counts.get, counts), references):
        disk = small_disk.resolve() if small_disk and blow == "full-disk" else work
        result = trial(reference, disk, blow, counts[blow], seconds[reference.method], work)
        failed |= bool(result["faults"])
        print(json.dumps({"method": reference.method, "blow": blow} | result), flush=True)
    if failed:
        sys.exit(f"There were faults. The logs are in {work}.")
    shutil.rmtree(work)


if __name__ == "__main__":
    tyro.cli(main)
