"""Exports replace their own files, all or none, and touch no others."""

from pathlib import Path

import pytest

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.exports import refuse_input, replacing

NAMES = ("a", "b", "c")


def export(folder, text, names, **options):
    with replacing(folder, NAMES, **options) as staging:
        for name in names:
            (staging / name).write_text(text)


def content(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != ".export.json"}


def test_stale_entries_go_and_the_users_stay(tmp_path):
    export(tmp_path, "old", "ab")
    (tmp_path / "notes").write_text("mine")
    export(tmp_path, "new", "bc")
    assert content(tmp_path) == {"b": "new", "c": "new", "notes": "mine"}


def test_the_users_file_of_one_of_our_names_is_refused(tmp_path):
    export(tmp_path, "old", "a")
    (tmp_path / "b").write_text("mine")
    with pytest.raises(InputError, match="holds b, which is not from an export"):
        export(tmp_path, "new", "ab")
    with pytest.raises(InputError, match="another kind"), replacing(tmp_path, ["z"]):
        pass
    assert content(tmp_path) == {"a": "old", "b": "mine"}


def test_an_export_without_a_manifest_is_replaced(tmp_path):
    (tmp_path / "a").write_text("old")
    export(tmp_path, "new", "b", unlisted="a")
    assert content(tmp_path) == {"b": "new"}


@pytest.mark.parametrize("moves", range(4))
def test_an_interrupted_swap_is_undone(tmp_path, monkeypatch, moves):
    export(tmp_path, "old", "ab")
    rename, count = Path.rename, iter(range(99))

    def interrupted(source, target):
        if next(count) == moves:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        export(tmp_path, "new", "bc")
    assert content(tmp_path) == {"a": "old", "b": "old"}


def test_the_input_is_refused_unless_runs_are_kept_in_it(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (tmp_path / "link").symlink_to(data)
    for folder, run in [
        (data, tmp_path),
        (data / "out", tmp_path),
        (tmp_path / "link/out", tmp_path),
        (data, data / "run"),
    ]:
        with pytest.raises(InputError, match="part of the input"):
            refuse_input(folder, data, run=run)
    refuse_input(data / "out", data, run=data / "run")
    refuse_input(tmp_path / "data2", data, run=tmp_path)
