"""Users' text: drawn as typed, in fonts that have its letters."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.font_manager import FontEntry, FontProperties
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path


def as_typed(*texts: str) -> dict[str, Any]:
    """Return the keywords that draw `texts` as they are, never as mathematics or LaTeX."""
    keywords: dict[str, Any] = {"parse_math": False, "usetex": False}
    letters = frozenset(c for text in texts for c in text if not c.isascii() and c.isprintable())
    # matplotlib falls back only on the families that a text lists, and "sans-serif" is one font.
    if letters and (further := _families_for(letters, font_manager.findfont(FontProperties()))):
        keywords["fontfamily"] = [*mpl.rcParams["font.family"], *further]
    return keywords


def count_letters(text: str) -> int:
    """Return the length of `text`, in which a Chinese or Japanese letter counts twice."""
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def width_of(text: str, font: FontProperties) -> float:
    """Return the width of a line of text, in points."""
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


@lru_cache(maxsize=256)
def _families_for(letters: frozenset[str], own_font: str) -> tuple[str, ...]:
    """Return installed families that have the `letters` which the font in use lacks."""
    families, lacking = [], letters - _letters_in(own_font, letters)
    for entry in _installed_fonts() if lacking else ():
        if found := _letters_in(entry.fname, lacking):
            families.append(entry.name)
            if not (lacking := lacking - found):
                break
    return tuple(families)


def _letters_in(path: str, letters: frozenset[str]) -> frozenset[str]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # removed since it was listed, or unreadable
        return frozenset()
    return frozenset(letter for letter in letters if font.get_char_index(ord(letter)))


def _installed_fonts() -> Iterator[FontEntry]:
    """Yield the upright fonts: first those that matplotlib knows, and the plainest of them."""
    listed = font_manager.fontManager.ttflist
    for entries in (listed.copy, _newly_installed):
        for entry in sorted(entries(), key=_plainest_first):
            # A "last resort" font has a box for every letter.
            if entry.style == "normal" and "lastresort" not in entry.name.lower().replace(" ", ""):
                yield entry


def _plainest_first(entry: FontEntry) -> tuple[bool, bool, bool, str]:
    regular = entry.weight in (400, "normal", "regular")
    return not regular, "Mono" in entry.name, "Serif" in entry.name, entry.name


@cache
def _newly_installed() -> list[FontEntry]:
    """Add the fonts that came after matplotlib made its list, which it never renews."""
    manager = font_manager.fontManager
    known, count = {entry.fname for entry in manager.ttflist}, len(manager.ttflist)
    for path in sorted(set(font_manager.findSystemFonts()) - known):
        try:
            manager.addfont(path)
        except (OSError, RuntimeError, ValueError):  # not a font that matplotlib can draw
            continue
    return manager.ttflist[count:]
