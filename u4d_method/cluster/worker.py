"""A local worker's process. It reads its orders from standard input, and ends when that closes."""

import asyncio
import json
import logging
import os
import signal
import sys
import threading
from typing import Any


async def work(address: str, credentials: dict[str, Any], config: dict[str, Any], scratch: str) -> None:
    import dask
    from distributed import Security, Worker

    dask.config.set(config)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # A job's error is reported by the run.
    async with Worker(
        address,
        security=Security(require_encryption=True, **credentials),
        host="127.0.0.1",
        protocol="tls",
        dashboard_address="127.0.0.1:0",
        local_directory=scratch,
        nthreads=1,
        memory_limit=0,
    ) as worker:
        await worker.finished()


def _end_with_the_run() -> None:
    """However the run ends, its end of the pipe closes."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the run to report.
    if orders := sys.stdin.readline():
        threading.Thread(target=_end_with_the_run, daemon=True).start()
        asyncio.run(work(**json.loads(orders)))
