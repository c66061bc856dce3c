"""What can end a training run from outside: a signal, or a disk that fills up under a library's thread."""

import signal
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from nerfstudio_onthego.core.errors import is_full_disk


class StopSignals:
    """Holds back the first Ctrl-C or SIGTERM, so that the trainer can save. A second one acts as usual."""

    def __init__(self, *, on_signal: Callable[[], None]) -> None:
        self.received = 0
        """The signal's number, or 0."""
        self._on_signal, self._usual = on_signal, dict[int, Any]()

    def hold(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._usual = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}

    def release(self) -> None:
        while self._usual:
            signal.signal(*self._usual.popitem())

    def _note(self, number: int, _frame: object) -> None:
        self.received = number
        self.release()
        self._on_signal()


@cache
def quiet_full_disk_in_threads() -> None:
    """TensorBoard's thread would print a traceback. It hands the same error to the trainer, which reports it."""
    report = threading.excepthook
    threading.excepthook = lambda failure: None if is_full_disk(failure.exc_value) else report(failure)
