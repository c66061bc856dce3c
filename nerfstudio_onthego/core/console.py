"""What commands show while they work."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

Item = TypeVar("Item")

# Without markup, users' file names stay text.
_CONSOLE = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    _CONSOLE.print(message)


def track(items: Iterable[Item], description: str, *, total: int | None = None) -> Iterator[Item]:
    """Iterate under a progress bar."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=_CONSOLE) as progress:
        yield from progress.track(items, total=total, description=description)
