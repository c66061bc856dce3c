import base64
import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from nerfstudio_onthego.core.report import (
    Bar,
    Chart,
    Curve,
    Figure,
    Picture,
    Report,
    Section,
    Strip,
    Table,
    round_ticks,
)


def page_of(folder, *blocks, text="plain"):
    sections = [Section(text, blocks, text)]
    figures = [Figure(text, text, text)]
    Report(title=text, subtitle=text, verdict=text, concerns=[text], figures=figures, sections=sections).write(
        folder / "report.html"
    )
    return (folder / "report.html").read_text("utf-8")


def structure(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, [name for name, _ in attributes]))
    parser.feed(page)
    return tags


def test_text_never_becomes_markup(tmp_path):
    def page(text):
        strip = Strip([Picture.of(np.zeros((4, 4), np.uint8), text)], text, text)
        chart = Chart(text, [Curve(text, [0, 1], [0, 1], colour=text)], text)
        return page_of(tmp_path, strip, chart, Table([text] * 2, [[text, Bar(text, 1)]], folded=text), text=text)

    odd = page('Tom & "Jerry\'s" <b class=x>{{ 7 * 7 }} é')
    assert structure(odd) == structure(page("plain"))
    assert "&lt;b class=x&gt;{{ 7 * 7 }} é" in odd


def test_pictures_are_shrunk_and_animations_keep_their_frames():
    frames = [np.full((100, 200, 3), level, np.uint8) for level in (0, 120, 240)]
    image = Image.open(io.BytesIO(base64.b64decode(Picture.animated(frames, side=50).uri.split(",")[1])))
    image.seek(1)
    assert (image.size, image.n_frames) == ((50, 25), 3)
    assert np.asarray(image.convert("RGB")).mean() == pytest.approx(120, abs=2)


def test_a_curve_spans_the_frame_and_skips_gaps(tmp_path):
    page = page_of(tmp_path, Chart("", [Curve("", [0, 2, 5, 10], [0, np.nan, 0.5, 1]), Curve("", [], [])]))
    assert 'd="M50.0 190.0L265.0 100.0L480.0 10.0"' in page


def test_a_long_curve_stays_small(tmp_path):
    steps = np.arange(100_000)
    page = page_of(tmp_path, Chart("", [Curve("", steps, np.sin(steps / 9000))]))
    assert len(re.findall(r"L\d", page)) == 239


@settings(derandomize=True)
@given(st.floats(-1e6, 1e6), st.floats(0, 1e6))
def test_ticks_take_in_both_ends(low, span):
    ticks = round_ticks(low, low + span)
    slack = 1e-6 * np.ptp(ticks)
    assert 2 <= len(ticks) <= 8 and ticks[0] - slack <= low and low + span <= ticks[-1] + slack
