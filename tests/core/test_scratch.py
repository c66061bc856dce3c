"""What a killed process leaves is removed, and what a living one uses is not."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from nerfstudio_onthego.core.errors import InputError, exit_on_input_error
from nerfstudio_onthego.core.files import atomic_path, sweep

WRITER = """
import pathlib, sys
from nerfstudio_onthego.core.files import atomic_path
with atomic_path(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    print(scratch, flush=True)
    input()
"""


def test_scratch_lives_as_long_as_its_process(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "stage/result"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        half = tmp_path / writer.stdout.readline().strip()
        sweep(tmp_path, depth=1)
        assert half.read_text() == "half"
        writer.kill()
    with atomic_path(tmp_path / "stage/other") as scratch:
        scratch.write_text("whole")
    assert list((tmp_path / "stage").iterdir()) == [tmp_path / "stage/other"]


def test_scratch_whose_process_died_before_locking_it_is_given_a_moment(tmp_path):
    scratch = tmp_path / f".partial-{socket.gethostname()}.x"
    scratch.mkdir()
    sweep(tmp_path)
    os.utime(scratch, (time.time() - 60,) * 2)
    sweep(tmp_path)
    assert not scratch.exists()


def test_another_machines_scratch_is_given_a_day(tmp_path):
    (tmp_path / ".partial-elsewhere.x/new").mkdir(parents=True)
    sweep(tmp_path)
    os.utime(tmp_path / ".partial-elsewhere.x", (0, 0))
    sweep(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_librarys_own_word_for_a_full_disk_is_seen_through(tmp_path, monkeypatch):
    with pytest.raises(RuntimeError), atomic_path(tmp_path / "result"):
        raise RuntimeError("SQLite error")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(InputError, match="No space left"), atomic_path(tmp_path / "result"):
        raise RuntimeError("SQLite error")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_ends_any_command_in_one_line():
    with pytest.raises(SystemExit, match=r"^error: .*No space left"), exit_on_input_error():
        Path("/dev/full").write_text("x")
