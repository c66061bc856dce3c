"""A cluster that the user has started."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from distributed import Client

from nerfstudio_onthego import core
from nerfstudio_onthego.core.cache import cache_key, file_digest
from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import scratch_folder

_ANSWER_SECONDS = 10
_GUIDE = "See docs/cluster.md."


@contextmanager
def remote_cluster(address: str, inputs: Sequence[Path], cache: Path) -> Iterator[Client]:
    """Its workers must have this code, and see `inputs` and `cache` at the same paths."""
    try:
        client = Client(address, timeout=_ANSWER_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Check the address. {_GUIDE}") from error
    with client:
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        cache.mkdir(parents=True, exist_ok=True)
        with scratch_folder(cache) as token:
            try:
                reports = client.run(_inspect, [token, *inputs], on_error="return")
            except (OSError, RuntimeError) as error:
                raise InputError(f"The workers of {address} cannot be asked ({error}). {_GUIDE}") from error
            code, _ = _inspect([])
            for worker, report in reports.items():
                if isinstance(report, Exception) or report[0] != code:
                    raise InputError(f"Worker {worker} lacks this version of nerfstudio-onthego. Install it there.")
                if report[1]:
                    missing = cache if report[1][0] == token else report[1][0]
                    raise InputError(f"Worker {worker} does not see {missing}. Mount it at that path. {_GUIDE}")
        say(f"Workers at {address}: {len(reports)}.")
        yield client


def _inspect(paths: list[Path]) -> tuple[str, list[Path]]:
    """A digest of the stages' code, and the paths that are missing here."""
    sources = [*Path(__file__).parents[1].rglob("*.py"), *Path(core.__file__).parent.glob("*.py")]
    return cache_key(sorted(map(file_digest, sources))), [path for path in paths if not path.exists()]
