"""Independent jobs on all cores. Jobs are plain functions that hand over their results in files or small records."""

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import cv2
from joblib import Parallel, cpu_count, delayed

from nerfstudio_onthego.core.console import track

Result = TypeVar("Result")


def run_jobs(jobs: Sequence[Callable[[], Result]], description: str, *, workers: int) -> list[Result]:
    """Run under a progress bar, in `workers` processes (0 for one a core)."""
    if not isinstance(workers, int):
        return workers.map(operator.call, jobs, description)
    count = workers or cpu_count()
    prepared = jobs if count == 1 else [partial(_on_one_thread, job) for job in jobs]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A worker stopped")  # joblib renews workers that grew, and loses nothing.
        results = Parallel(n_jobs=count, return_as="generator", batch_size=1)(delayed(job)() for job in prepared)
        return list(track(results, description, total=len(jobs)))


def _on_one_thread(job: Callable[[], Result]) -> Result:
    cv2.setNumThreads(1)  # joblib limits OpenMP, BLAS and numba, but does not know OpenCV's pool.
    return job()
