"""Figures, titles, colour bars and legends that keep clear of each other."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from somatlas.grid import Grid
from somatlas.plot.fonts import as_typed, count_letters

EMPTY = (0.5, 0.5, 0.5, 0.15)  # shows on light and dark styles, and is in no colour map
MOST_CLASSES = 100
# Okabe and Ito's colours, then three of Paul Tol's: both sets are safe for colour-blind readers.
_SAFE = "#0072B2 #E69F00 #009E73 #CC79A7 #56B4E9 #D55E00 #F0E442 #332288 #882255 #999933".split()  # noqa: SIM905
_LEGEND_ROWS, _LEGEND_LETTERS = 16, 28
_TEXT_INCHES = 0.7, 0.4  # about what a panel's text takes of its width and height

# While set, figures are made without pyplot, which would keep and perhaps show them.
detached: ContextVar[bool] = ContextVar("detached", default=False)


def panels(
    ax: Any, count: int, size: tuple[float, float], columns: int | None = None
) -> list[Axes]:
    """Return `count` Axes: the user's `ax`, or those of a new figure with panels of `size`."""
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) < count:
            raise ValueError(f"This figure has {count} panels, but ax holds {len(given)} Axes.")
        return given[:count]
    if columns is None:
        rows = max(round(math.sqrt(count * size[0] / size[1] / 1.4)), 1)
        columns = math.ceil(count / rows)
    rows, scale = math.ceil(count / columns), mpl.rcParams["font.size"] / 10
    inches = size[0] * columns * scale, size[1] * rows * scale
    if detached.get():  # `pack` will make room for the text
        figure = Figure(inches)
        width, height = 1 - _TEXT_INCHES[0] / size[0], 1 - _TEXT_INCHES[1] / size[1]
        spaces = figure.add_gridspec(
            rows, columns, left=0, right=width, bottom=0, top=height, wspace=0, hspace=0
        )
    else:
        import matplotlib.pyplot as plt

        figure = plt.figure(layout="constrained", figsize=inches)
        spaces = figure.add_gridspec(rows, columns)
    return [figure.add_subplot(spaces[place]) for place in range(count)]


def figure_of(axes: Sequence[Axes]) -> Any:
    """Return the figure that holds `axes`."""
    return axes[0].get_figure(root=True)


def map_size(
    grid: Grid, inches: float, side: float, title_lines: int = 1, least_height: float = 0.0
) -> tuple[float, float]:
    """Return a panel's size: the map in about `inches` squared, its title, and a `side` margin."""
    width, height = grid.extent + 1
    stretch = math.sqrt(min(max(width / height, 1 / 3), 3))
    tall = max(inches / stretch, least_height)
    return max(inches * stretch, 0.7 * inches) + side, tall + 0.2 + 0.2 * title_lines


def pattern_size(grid: Grid, side: float, aspect: float = 1.0) -> tuple[float, float]:
    """Return the size of a panel whose cells hold drawings, and are `aspect` times as tall."""
    width, height = (grid.extent + 1) * (1, aspect)
    inches = np.clip(0.5 * math.sqrt(width * height / min(aspect, 1 / aspect)), 5.5, 9)
    cell = min(inches / math.sqrt(width * height), 12 / max(width, height))
    return max(width * cell, 1) + side, max(height * cell, 1) + 0.6


def wrap(text: str, letters: int) -> str:
    """Break a long text into lines."""
    if count_letters(text) <= letters:
        return text
    letters = letters * len(text) // count_letters(text)
    lines = [""]
    for word in re.findall(rf"[^\s_/-]{{0,{letters - 1}}}.", text, flags=re.DOTALL):
        if len(lines[-1]) + len(word.rstrip()) > letters:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.strip() for line in lines)


def count_lines(texts: Sequence[str]) -> int:
    """Return the most lines in any of `texts`."""
    return max((text.count("\n") + 1 for text in texts), default=1)


def shortened(text: str, letters: int) -> str:
    """Return `text` on one line, cut off if it is too long."""
    text = " ".join(text.split())
    return text if len(text) <= letters else text[: letters - 1] + "\u2026"


def set_title(ax: Axes, title: str, **style: Any) -> None:
    """Give a map its title. Saying where spares matplotlib a search for ticks to keep clear of."""
    ax.set_title(title, y=mpl.rcParams["axes.titley"] or 1, **as_typed(title) | style)


def class_colors(count: int, cmap: Any = None) -> list[str]:
    """Return `count` colours: of `cmap`, of the user's own colour cycle, or colour-blind safe."""
    if count > MOST_CLASSES:
        raise ValueError(
            f"There are {count:,} different labels, and colours can tell at most {MOST_CLASSES} "
            "apart. For a numeric target use metric_map; otherwise group the labels."
        )
    if cmap is not None:
        colormap = mpl.colormaps.get_cmap(cmap)
        places = np.arange(count) % colormap.N if colormap.N <= 32 else np.linspace(0, 1, count)
        return [to_hex(color) for color in colormap(places)]
    cycle = mpl.rcParams["axes.prop_cycle"]
    own = cycle.by_key().get("color", []) if cycle != mpl.rcParamsDefault["axes.prop_cycle"] else []
    if count <= len(own):
        return [to_hex(color) for color in own[:count]]
    # Further rounds of the safe colours are lighter and darker in turn.
    rounds, place = np.divmod(np.arange(count), len(_SAFE))
    base = np.array([to_rgb(color) for color in _SAFE])[place]
    share = (1 - 0.5 ** ((rounds + 1) // 2))[:, None]
    return [to_hex(color) for color in base + share * ((rounds % 2)[:, None] - base)]


def needs_marks(count: int) -> bool:
    """Return whether there are more classes than colours alone can tell apart."""
    return count > len(_SAFE)


def ink_on(color: Any) -> str:
    """Return black or white, whichever reads better on `color`."""
    return "black" if np.dot(to_rgb(color), [0.3, 0.59, 0.11]) > 0.5 else "white"


def size_with_legend(
    grid: Grid, names: Sequence[str], title: str = "", title_lines: int = 1
) -> tuple[float, float]:
    """Return the size of a panel that holds a map and `add_legend` of these `names`."""
    letters, columns = (
        min(max(map(count_letters, [title, *names])), _LEGEND_LETTERS),
        _legend_columns(names),
    )
    lines = math.ceil(len(names) / columns) * count_lines([wrap(n, _LEGEND_LETTERS) for n in names])
    return map_size(
        grid, 4, 0.2 + columns * (0.5 + 0.072 * letters), title_lines, 0.4 + 0.19 * lines
    )


def add_legend(
    ax: Axes, names: Sequence[str], colors: Sequence[Any], title: str = "", numbered: int = 0
) -> None:
    """Put a legend beside `ax`, with a number on the first so many of its swatches."""
    handles: list[Any] = [
        Patch(facecolor=color, edgecolor="0.5", linewidth=0.3) for color in colors
    ]
    for place in range(numbered):
        size = 5.5 if place < 9 else 8
        ink = ink_on(colors[place])
        mark = Line2D(
            [], [], marker=f"${place + 1}$", markersize=size, color=ink, linewidth=0, mew=0
        )
        handles[place] = (handles[place], mark)
    legend = ax.legend(
        handles,
        [wrap(name, _LEGEND_LETTERS) for name in names],
        title=wrap(title, _LEGEND_LETTERS) or None,
        loc="center left",
        bbox_to_anchor=(1.01, 0.5),
        ncols=_legend_columns(names),
        frameon=False,
        fontsize="small",
        alignment="left",
        handleheight=1.2,
        handlelength=1.5,
        labelspacing=0.35,
        columnspacing=1,
    )
    ax.set_anchor("E")  # or the layout misjudges the room beside a map narrower than its slot
    for text in (legend.get_title(), *legend.get_texts()):
        text.set(**as_typed(text.get_text()))


def _legend_columns(names: Sequence[str]) -> int:
    lines = sum(count_lines([wrap(name, _LEGEND_LETTERS)]) for name in names)
    return max(math.ceil(lines / _LEGEND_ROWS), 1)
