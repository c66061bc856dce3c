import numpy as np
import pytest

from nerfstudio_onthego.report import Score, build_report


def usual(count, *, train=27.0, test=25.0):
    parts = [("test", test, None) if index % 8 == 4 else ("train", train, 0.2) for index in range(count)]
    return [
        Score(name=f"{index:04d}", part=part, psnr=psnr + np.sin(index), masked=masked)
        for index, (part, psnr, masked) in enumerate(parts)
    ]


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Every picture is a full-sized one with as much detail as a photo."""
    picture = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8).repeat(6, 0).repeat(6, 1)
    monkeypatch.setattr("nerfstudio_onthego.report.read_rgb", lambda _: picture)
    given = {"title": "", "subtitle": "", "figures": [], "curves": {}, "planned_steps": 100, "folder": tmp_path}
    return lambda scores, steps=100: build_report(scores=scores, steps=steps, read_photo=lambda _: picture, **given)


def test_an_even_run_went_well(report):
    found = report(usual(20))
    assert (found.verdict, found.concerns, found.sections[0].blocks) == ("The run went well.", [], [])


def test_photos_that_went_badly_are_named_worst_first(report):
    odd = [
        Score(name="blurred", part="train", psnr=19, masked=0.1),
        Score(name="stray", part="test", psnr=14),
        Score(name="hidden", part="train", psnr=None, masked=1),
    ]
    found = report(usual(20) + odd)
    assert found.verdict == "The run went well. 3 of 23 photos stand out."
    assert [strip.title for strip in found.sections[0].blocks] == ["hidden", "stray", "blurred"]


@pytest.mark.parametrize(
    ("scores", "steps", "message"),
    [
        (usual(9), 40, "stopped after 40 of 100"),
        (usual(9, train=16, test=15), 100, "fits its own photos poorly"),
        (usual(9, train=31, test=21), 100, "Test photos look much worse"),
    ],
)
def test_a_bad_run_is_called_so(report, scores, steps, message):
    found = report(scores, steps)
    assert found.verdict == "The run needs attention."
    assert message in found.concerns[0]


def test_a_thousand_photos_of_which_many_went_badly_make_a_small_page(report, tmp_path):
    bad = [Score(name=f"bad{index}", part="train", psnr=20, masked=0.9) for index in range(300)]
    report(usual(700) + bad).write(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<tr") == 1001
    assert page.count("<img") == 12 * 4 + 3 * 2
    assert len(page) < 4e6
