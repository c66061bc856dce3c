"""Running commands and the referee's tools, for the benchmarks."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SHARED = Path(__file__).resolve().parents[2] / "shared"
"""The default folder with `data/` and `tools/`."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float
    """The peak resident memory of the largest process."""


def run(command: str, *arguments: object, log: Path) -> Cost:
    """Run one of this environment's commands, start-up included, with its output in `log`."""
    log.parent.mkdir(parents=True, exist_ok=True)
    began = time.perf_counter()
    with log.open("w") as stream:
        words = [str(word) for word in (Path(sys.executable).with_name(command), *arguments)]
        _, status, usage = os.wait4(subprocess.Popen(words, stdout=stream, stderr=stream).pid, 0)
    if status:
        sys.exit(f"{command} failed: see {log}")
    return Cost(time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def referee(tool: Path, *arguments: object) -> dict[str, Any]:
    """The line of JSON that a scorer or a baseline prints last."""
    words = [str(word) for word in (sys.executable, tool, *arguments)]
    return json.loads(subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()[-1])
