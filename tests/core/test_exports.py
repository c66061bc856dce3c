"""Exports replace their own files, all or none, and touch no others."""

from pathlib import Path

import pytest

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.exports import refuse_input, replacing

NAMES = ("a", "b", "c", "d/1/x", "d/2/x", "d/3/x")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def export(folder, text, names, **options):
    with replacing(folder, NAMES, **options) as staging:
        for name in names:
            write(staging / name, text)


def content(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".export.json")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_stale_entries_go_and_the_users_stay(tmp_path):
    export(tmp_path, "old", "ab")
    (tmp_path / "notes").write_text("mine")
    export(tmp_path, "new", "bc")
    assert content(tmp_path) == {"b": "new", "c": "new", "notes": "mine"}


@pytest.mark.parametrize("has_manifest", [True, False])
def test_the_users_files_inside_our_folders_stay(tmp_path, has_manifest):
    ours, mine = ["d/1/x", "d/2/x", "d/3/x"], dict.fromkeys(["d/movie", "d/1/.hidden", "d/2/more/x"], "mine")
    export(tmp_path, "old", ours)
    if not has_manifest:
        (tmp_path / ".export.json").unlink()
    for name, text in mine.items():
        write(tmp_path / name, text)
    for names in ["d/1/x"], ["a"], ["d/2/x"]:
        export(tmp_path, "new", names, unlisted=ours)
        assert content(tmp_path) == mine | dict.fromkeys(names, "new")
        assert not (tmp_path / "d/3").exists()


@pytest.mark.parametrize("name", ["d", "d/2", "d/2/x"])
def test_a_file_in_the_way_is_refused_before_the_work(tmp_path, name):
    export(tmp_path, "old", "a")
    write(tmp_path / name, "mine")
    with pytest.raises(InputError, match=f"holds {name}, which"), replacing(tmp_path, NAMES):
        pytest.fail("The work began.")


def test_a_file_saved_during_the_work_stays(tmp_path):
    with pytest.raises(InputError, match="holds a, which"), replacing(tmp_path, NAMES) as staging:
        write(staging / "a", "new")
        write(tmp_path / "a", "mine")
    assert content(tmp_path) == {"a": "mine"}


def test_a_linked_folder_is_not_written_through(tmp_path):
    export(tmp_path / "out", "old", ["d/1/x"])
    (tmp_path / "out/d").symlink_to((tmp_path / "out/d").rename(tmp_path / "kept"))
    with pytest.raises(InputError, match="holds d, which"):
        export(tmp_path / "out", "new", ["d/1/x"])
    assert content(tmp_path / "kept") == {"1/x": "old"}


@pytest.mark.parametrize(
    "text", ["[]", "{}", '{"format_version": 1, "files": "a"}', '{"format_version": 2, "files": []}']
)
def test_an_unknown_manifest_is_refused(tmp_path, text):
    write(tmp_path / ".export.json", text)
    with pytest.raises(InputError, match="another program or a later release"):
        export(tmp_path, "new", "a")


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
        export(tmp_path, "new", ["b", "d/1/x"])
    assert content(tmp_path) == {"a": "old", "b": "old"}
    assert not (tmp_path / "d").exists()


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
