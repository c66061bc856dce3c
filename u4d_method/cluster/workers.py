"""Independent jobs. They are plain functions that hand over their results in files or small records.

A job may run twice, when its worker dies, so it writes through `cached`.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

import cv2

from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

    from u4d_method.cluster.local import Processes

Item = TypeVar("Item")
Result = TypeVar("Result")

BYTES_A_WORKER = 2e9


@dataclass(frozen=True)
class Timing:
    """Of one stage, in seconds."""

    elapsed: float
    work: float
    """Of all jobs together."""
    longest: float
    """Of one job."""


@dataclass(frozen=True)
class Workers:
    """Without a client, jobs run in this process."""

    client: "Client | None" = None
    processes: "Processes | None" = None
    """Those of local workers."""
    timings: dict[str, Timing] = field(default_factory=dict)

    def map(self, job: Callable[[Item], Result], items: Sequence[Item], description: str) -> list[Result]:
        """Under a progress bar. `job` reaches each worker once, so it may carry what grows with the take."""
        if not items:
            return []
        began, finished = time.perf_counter(), enumerate(_timed(job, item) for item in items)
        remote = self.client and self._finished(self.client, job, items, description)
        found = dict(track(remote or finished, description, total=len(items)))
        results, seconds = zip(*(found[index] for index in range(len(items))), strict=True)
        self.timings[description] = Timing(time.perf_counter() - began, sum(seconds), max(seconds))
        return list(results)

    def each(self, job: Callable[[], object]) -> None:
        """Once in every process that runs jobs."""
        if self.client is None:
            job()
        elif self.client.status == "running":  # Otherwise the next stage reports it.
            self.client.run(job, on_error="ignore")

    def _finished(
        self, client: "Client", job: Callable[[Item], Result], items: Sequence[Item], description: str
    ) -> Iterator[tuple[int, tuple[Result, float]]]:
        from distributed import CancelledError, Future, KilledWorker

        # As a task's result, unlike scattered data, the job survives the worker that holds it.
        name, done = f"{description}-{uuid4().hex}", SimpleQueue[Future]()
        try:
            shared = client.submit(_Sealed(job).open, key=f"job-{name}")
            keys = [f"{name}-{index}" for index in range(len(items))]
            futures = client.map(_run, [_Sealed(item) for item in items], key=keys, job=shared)
            pending = {future: index for index, future in enumerate(futures)}
            for future in futures:
                future.add_done_callback(done.put)
            while pending:
                if self.processes is not None:
                    self.processes.revive()
                with suppress(Empty):
                    future = done.get(timeout=1)
                    try:
                        result = future.result(timeout=5)
                    except TimeoutError:
                        if future.status == "error":
                            raise
                        done.put(future)  # It was lost with its worker, and is being made again.
                    else:
                        yield pending.pop(future), result
        except KilledWorker as error:
            raise InputError(f"{description}: one job ended several workers. Give each more memory.") from error
        except Exception as error:  # Dask reports a lost scheduler with several types.
            if isinstance(error, CancelledError) or client.status != "running":
                raise InputError(f"{description}: the scheduler is gone. Start again to continue.") from error
            raise


def batches(frames: range, size: int) -> list[range]:
    return [frames[start : start + size] for start in range(0, len(frames), size)]


@contextmanager
def open_workers(count: int, scheduler: str | None, *, inputs: Sequence[Path], cache: Path) -> Iterator[Workers]:
    """The scheduler's workers, or else `count` local ones: for 0, one a core, as far as the memory goes."""
    if scheduler is not None:
        from u4d_method.cluster.remote import remote_cluster

        with remote_cluster(scheduler, inputs, cache) as client:
            yield Workers(client)
    elif (count := count or _room_for_workers()) == 1:
        yield Workers()
    else:
        from u4d_method.cluster.local import local_cluster

        with local_cluster(count) as (client, processes):
            yield Workers(client, processes)


def _room_for_workers() -> int:
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(min(CPU_COUNT, int(MEMORY_LIMIT / BYTES_A_WORKER) - 1), 1)


class _Sealed:
    """Keeps Dask from searching an argument for tasks and keys."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value


def _run(item: _Sealed, job: Callable[[Any], Result]) -> tuple[Result, float]:
    cv2.setNumThreads(1)  # A worker's environment limits the other thread pools.
    return _timed(job, item.open())


def _timed(job: Callable[[Item], Result], item: Item) -> tuple[Result, float]:
    began = time.perf_counter()
    return job(item), time.perf_counter() - began
