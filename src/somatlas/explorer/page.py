"""The explorer's page, built with Bokeh. Its behaviour is in `actions.js`."""

from __future__ import annotations

import html
from importlib.resources import files
from typing import Any

import numpy as np
from bokeh import models
from bokeh.embed import file_html
from bokeh.layouts import column, row
from bokeh.palettes import Viridis256
from bokeh.plotting import figure
from bokeh.resources import Resources
from numpy.typing import NDArray

from somatlas.explorer.content import Content, Layer
from somatlas.grid import Grid
from somatlas.plot.canvas import class_colors

_EMPTY = "#e8e8e8"
_HOVER_FEATURES = 16
_BARS = 15
_TEMPLATE = """{% block postamble %}
<link rel="icon" href="data:,"><style>body { margin: 8px 16px; height: auto; }</style>
{% endblock %}"""


def render(grid: Grid, content: Content, title: str) -> str:
    """Return the page as HTML, with everything that it needs inside."""
    layers = content.layers + content.features
    neurons = _neuron_source(grid, content, layers)
    mapper = models.LinearColorMapper(nan_color=_EMPTY, **_scale(layers[0])["mapper"])
    plot, colorbar = _map(grid, neurons, mapper, content)
    choices = [(str(place), layer.name) for place, layer in enumerate(layers)]
    chooser = models.Select(name="layer", title="Layer", value="0", options=choices, width=300)
    legend = _text("", "legend", width=640)
    status = _text("Click a neuron, shift-click for more, or draw round some.", "status", width=420)
    bars = models.ColumnDataSource({"name": [], "y": [], "z": [], "color": []}, name="bars")
    rows = models.ColumnDataSource(
        {f"c{i}": _packed(v) for i, (_, v) in enumerate(content.columns)}, name="rows"
    )
    selection = models.IndexFilter([], name="selection")
    download = models.Button(name="download", label="Download the selected rows", disabled=True)
    shared = {
        "neurons": neurons,
        "mapper": mapper,
        "colorbar": colorbar,
        "legend": legend,
        "status": status,
        "bars": bars,
        "rows": rows,
        "selection": selection,
        "download": download,
        "scales": [_scale(layer) for layer in layers],
        "features": [layer.name for layer in content.features],
        "headers": [name for name, _ in content.columns],
        "most_bars": _BARS,
    }
    script = files(__package__).joinpath("actions.js").read_text("utf-8")

    def action(name: str) -> Any:
        return models.CustomJS(args=shared, code=f"{script}\nexport default {name}", module=True)

    chooser.js_on_change("value", action("show_layer"))
    neurons.selected.js_on_change("indices", action("show_selection"))
    download.js_on_click(action("download_rows"))
    heading = "".join(
        [f"<h2>{html.escape(title)}</h2>", *(f"<p>{note}</p>" for note in content.notes)]
    )
    parts = [
        _text(heading, "heading"),
        row(column(chooser, plot, legend), column(status, _comparison(bars, content))),
    ]
    if content.columns:
        parts += [download, _table(content, rows, selection)]
    resources = Resources("inline", log_level="warn")
    return str(file_html(column(*parts), resources, title, template=_TEMPLATE))


def _text(markup: str, name: str, **options: Any) -> Any:
    return models.Div(text=markup, name=name, disable_math=True, **options)


def _packed(values: NDArray[Any]) -> Any:
    """Return a column in the narrowest form that keeps it exactly."""
    if values.dtype.kind in "iu":
        return values.astype(np.int32)
    if values.dtype.kind != "f":
        return values.tolist()
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return (
        single if np.array_equal(single, values, equal_nan=True) else np.ascontiguousarray(values)
    )


def _scale(layer: Layer) -> dict[str, Any]:
    """Return the colour scale of a layer, and its legend if it has classes."""
    if layer.classes is None:
        known = layer.values[~np.isnan(layer.values)]
        low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        return {
            "mapper": {
                "palette": Viridis256[::4],
                "low": low,
                "high": high if high > low else low + 1,
            },
            "legend": "",
        }
    colors = class_colors(len(layer.classes)) or [_EMPTY]
    entry = '<span style="margin-right: 1em"><span style="color: {}">&#9632;</span>&nbsp;{}</span> '
    legend = "".join(
        entry.format(c, html.escape(n)) for c, n in zip(colors, layer.classes, strict=False)
    )
    return {"mapper": {"palette": colors, "low": -0.5, "high": len(colors) - 0.5}, "legend": legend}


def _neuron_source(grid: Grid, content: Content, layers: list[Layer]) -> Any:
    outlines = grid.outlines().round(3)
    data: dict[str, Any] = {"xs": outlines[..., 0].tolist(), "ys": outlines[..., 1].tolist()}
    data["row"], data["col"] = map(_packed, grid.coordinates(np.arange(grid.n_neurons)))
    data["hits"], data["shown"] = _packed(content.hits), _packed(layers[0].values)
    for place, layer in enumerate(layers):
        data[f"v{place}"] = _packed(layer.values)
        if layer.classes is not None:
            codes = np.nan_to_num(layer.values, nan=-1).astype(np.int64)
            data[f"t{place}"] = np.array([*layer.classes, "none"], object)[codes].tolist()
    for place, (z, count) in enumerate(zip(content.deviations, content.counts, strict=True)):
        data[f"z{place}"] = z.astype(np.float32)
        if (count != content.hits).any():
            data[f"n{place}"] = _packed(count)
    return models.ColumnDataSource(data, name="neurons")


def _map(grid: Grid, neurons: Any, mapper: Any, content: Content) -> tuple[Any, Any]:
    corners = grid.outlines().reshape(-1, 2)
    low, high = corners.min(axis=0), corners.max(axis=0)
    size = (high - low) * min(560 / (high - low)[0], 460 / (high - low)[1])
    size = np.maximum(size.round(), 120)
    half = size * ((high - low) / size).max() / 2
    (left, bottom), (right, top) = (low + high) / 2 - half, (low + high) / 2 + half
    plot: Any = figure(
        name="map", tools="tap,lasso_select,wheel_zoom,pan,reset", toolbar_location="left"
    )
    plot.update(x_range=models.Range1d(left, right), y_range=models.Range1d(bottom, top))
    plot.update(frame_width=int(size[0]), frame_height=int(size[1]), outline_line_color=None)
    plot.toolbar.update(logo=None, active_drag=plot.select_one(models.LassoSelectTool))
    plot.select_one(models.TapTool).mode = "replace"
    plot.axis.visible = plot.grid.visible = False
    color = {"field": "shown", "transform": mapper}
    chosen = {
        "selection_line_color": "black",
        "nonselection_fill_alpha": 0.45,
        "nonselection_line_alpha": 0,
    }
    plot.patches("xs", "ys", source=neurons, fill_color=color, line_color=color, **chosen)
    colorbar = models.ColorBar(color_mapper=mapper, width=12)
    plot.add_layout(colorbar, "right")
    tooltips = [("Neuron", "$index (row @row, column @col)"), ("Rows", "@hits")]
    formatters = {}
    for place, layer in enumerate(content.layers + content.features[:_HOVER_FEATURES]):
        if layer.classes is not None:
            tooltips.append((layer.name, f"@t{place}"))
        elif place != 1:
            tooltips.append((layer.name, f"@v{place}{{%.6g}}"))
            formatters[f"@v{place}"] = "printf"
    if len(content.features) > _HOVER_FEATURES:
        tooltips.append(("This layer", "@shown{%.6g}"))
    plot.add_tools(
        models.HoverTool(tooltips=tooltips, formatters=formatters | {"@shown": "printf"})
    )
    return plot, colorbar


def _comparison(bars: Any, content: Content) -> Any:
    count = min(len(content.features), _BARS)
    plot: Any = figure(
        name="comparison",
        width=420,
        frame_height=max(30 * count, 90),
        toolbar_location=None,
        tools="",
    )
    plot.update(
        x_range=models.DataRange1d(range_padding=0.1), y_range=models.Range1d(count - 0.5, -0.8)
    )
    plot.hbar(y="y", right="z", height=0.35, color="color", source=bars)
    # Names are a text glyph, since an axis would read a name like $$x$$ as mathematics.
    names = models.Range1d(0, 1)
    plot.extra_x_ranges = {"names": names}
    label = plot.text(
        0.01, "y", "name", source=bars, x_range_name="names", y_offset=-6, text_font_size="11px"
    )
    plot.x_range.renderers = [r for r in plot.renderers if r is not label]
    plot.add_layout(models.Span(location=0, dimension="height", line_color="#999999"))
    plot.yaxis.visible = plot.ygrid.visible = False
    plot.xaxis.axis_label = "Selected mean minus overall mean, in standard deviations"
    return plot


def _table(content: Content, rows: Any, selection: Any) -> Any:
    columns = []
    for place, (name, values) in enumerate(content.columns):
        numeric = values.dtype.kind == "f"
        style = (
            models.ScientificFormatter(precision=4, power_limit_high=9, nan_format="")
            if numeric
            else models.StringFormatter()
        )
        letters = max(len(name), 0 if numeric else max(len(str(value)) for value in values[:100]))
        width = min(max(7 * letters + 20, 80), 240)
        columns.append(
            models.TableColumn(
                field=f"c{place}", title=html.escape(name), formatter=style, width=width
            )
        )
    return models.DataTable(
        name="table",
        source=rows,
        view=models.CDSView(filter=selection),
        columns=columns,
        index_position=None,
        autosize_mode="none",
        width=1080,
        height=260,
    )
