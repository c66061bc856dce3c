"""Workers on this machine.

They are started as plain commands: Dask's own would each import the main script again, and with it nerfstudio. Whoever
reaches a scheduler can run code on it, so this one listens on loopback and asks for a key that lasts one run.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dask
from distributed import Client, LocalCluster, Security

from nerfstudio_onthego.core.errors import InputError

_CONFIG: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-ttl": None,  # A laptop may sleep.
    "distributed.scheduler.worker-saturation": 1.0,  # Jobs are long, so none should queue behind another.
    "distributed.scheduler.work-stealing-interval": "200ms",
    "distributed.admin.tick.limit": "7 days",
    "distributed.admin.large-graph-warning-threshold": "1 GB",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.profile.enabled": False,
}
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
_KEEP_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": f"{32 << 20}",
    "MALLOC_TRIM_THRESHOLD_": f"{1 << 28}",
}
"""Or glibc hands each image's arrays back to the system, and faults them in again for the next."""
_LIVES = 5
"""How often a worker may die, on average."""


class Processes:
    def __init__(self, count: int, orders: dict[str, Any]) -> None:
        self.orders, self.spare = orders, _LIVES * count
        self.running = [self._start() for _ in range(count)]

    def revive(self) -> None:
        for index, process in enumerate(self.running):
            if process.poll() is not None:
                if not self.spare:
                    raise InputError("The workers keep dying. If memory is short, lower workers or resolution.")
                _end(process)
                self.running[index], self.spare = self._start(), self.spare - 1

    def close(self) -> None:
        for process in self.running:
            _end(process)

    def _start(self) -> subprocess.Popen:
        process = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore::FutureWarning", "-m", "u4d_method.cluster.worker"],
            env=_KEEP_MEMORY | os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.PIPE,
            text=True,
        )
        with suppress(BrokenPipeError):
            print(json.dumps(self.orders), file=process.stdin, flush=True)
        return process


@contextmanager
def local_cluster(count: int) -> Iterator[tuple[Client, Processes]]:
    security = Security.temporary()
    credentials = {name: getattr(security, name) for name in ("tls_ca_file", "tls_worker_key", "tls_worker_cert")}
    with (
        tempfile.TemporaryDirectory(prefix="u4d-workers-") as scratch,
        dask.config.set(_CONFIG | {"temporary-directory": scratch}),
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            security=security,
            silence_logs=logging.CRITICAL,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        orders = {"address": cluster.scheduler_address, "credentials": credentials, "config": _CONFIG}
        processes = Processes(count, orders | {"scratch": scratch})
        try:
            yield client, processes
        finally:
            processes.close()


def _end(process: subprocess.Popen) -> None:
    """Whatever a job has finished is in place, and the next run sweeps away the rest."""
    process.kill()
    process.communicate()
