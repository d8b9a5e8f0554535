"""Names whose letters the default font lacks."""

import warnings

import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from somatlas import SOM, plot
from somatlas.plot import fonts

NAMES = ["温度", "ながれ"]


@pytest.fixture
def _font_installed_after_matplotlib(tmp_path, monkeypatch):
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "blank"])
    builder.setupCharacterMap({ord(letter): "blank" for letter in "".join(NAMES)})
    builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in (".notdef", "blank")})
    builder.setupHorizontalMetrics(dict.fromkeys([".notdef", "blank"], (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Made Up", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path := str(tmp_path / "made-up.ttf"))
    own = [entry for entry in font_manager.fontManager.ttflist if "DejaVu" in entry.name]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [path])
    fonts._newly_installed.cache_clear()
    fonts._families_for.cache_clear()
    yield
    fonts._newly_installed.cache_clear()
    fonts._families_for.cache_clear()


@pytest.mark.usefixtures("_font_installed_after_matplotlib")
def test_an_installed_font_with_the_letters_is_used(rng, tmp_path):
    X = pd.DataFrame({NAMES[0]: rng.random(40), NAMES[1]: NAMES * 20}, index=NAMES * 20)
    som = SOM((3, 3)).fit(X)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        plot.save_all(som, X, X, folder=tmp_path, dpi=30, only=plot.FIGURES)
    assert plot.component_planes(som).axes[0].title.get_fontfamily() == ["sans-serif", "Made Up"]
    assert "fontfamily" not in fonts.as_typed("Größe")
