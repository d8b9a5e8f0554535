"""The explorer, driven in headless Chromium with real mouse and touch events."""

import csv
import shutil
from importlib import resources

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy import sparse
from typer.testing import CliRunner

from somatlas import SOM, explore, plot
from somatlas.cli import app

NASTY = "</script><img src=x onerror=console.error(1)>{{data}}"


@pytest.fixture(scope="module")
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    if (program := next(filter(None, map(shutil.which, names)), None)) is None:
        pytest.skip("no Chromium on PATH; on Debian, apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Open a page, by default the command's, and fail on any error or request that it makes."""
    pages, problems, path = [], [], tmp_path / "out" / "map.html"

    def show(explorer=None, width=1280, **options):
        if explorer:
            path.parent.mkdir(exist_ok=True)
            explorer.save(path)
        pages.append(page := browser.new_page(viewport={"width": width, "height": 1000}, **options))
        page.set_default_timeout(10_000)
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        own = path.as_uri(), "data:", "blob:"
        page.on("request", lambda asked: asked.url.startswith(own) or problems.append(asked.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield show
    for page in pages:
        page.close()
    assert not problems


@pytest.fixture(scope="module")
def X():
    values = np.random.default_rng(0).random((300, 3)) * [1, 1, 80_000] + [0, 0, 120_000]
    return pd.DataFrame(values, [f"Tag-{i}" for i in range(300)], ["Hits", "neuron", "price"])


@pytest.fixture(scope="module")
def som(X):
    return SOM((8, 12), topology="hexagonal", scale="standard").fit(X)


def at(page, som, neuron):
    box = page.locator("#map").bounding_box()
    x, y = page.evaluate("xy => explorer.map.toScreen(xy)", som.grid_.positions[neuron].tolist())
    return box["x"] + x, box["y"] + y


def drag(page, points):
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point, steps=2)
    page.mouse.up()


def drag_over(page, canvas, shares):
    page.locator(canvas).scroll_into_view_if_needed()
    box = page.locator(canvas).bounding_box()
    drag(page, [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in shares])


def selected(page):
    return np.flatnonzero(page.evaluate("[...explorer.selection.neurons]")).tolist()


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return download.value.suggested_filename, list(csv.DictReader(file))


def test_a_lasso_from_outside_takes_every_neuron(show, som, X):
    page = show(explore(som, X))
    drag_over(page, "#map", [(0.005, 0.01), (1.05, -0.05), (1.05, 1.05), (-0.02, 1.05)])
    assert selected(page) == list(range(96))


def test_clicks_add_remove_slip_and_clear(show, som, X):
    page = show(explore(som, X))
    x, y = at(page, som, 40)
    drag(page, [(x, y), (x + 6, y)])
    assert selected(page) == [40]
    page.keyboard.down("Shift")
    page.mouse.click(*at(page, som, 5))
    assert selected(page) == [5, 40]
    page.mouse.click(x, y)
    assert selected(page) == [5]
    page.keyboard.up("Shift")
    page.click("#clear")
    assert not selected(page)
    drag_over(page, ".plane canvas >> nth=1", [(0.01, 0.01), (1, 0), (1, 1), (0, 1)])
    assert len(selected(page)) == 96


@pytest.mark.parametrize("width", [400, 800])
def test_a_narrow_page_reflows_and_works_by_touch(width, show, som, X):
    page = show(explore(som, X), width, has_touch=True)
    for mode, neuron in ("replace", 3), ("add", 50), ("add", 95), ("remove", 3):
        page.tap(f"[data-mode={mode}]")
        page.touchscreen.tap(*at(page, som, neuron))
    assert selected(page) == [50, 95]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    boxes = [bar.bounding_box() for bar in page.locator(".track").all()]
    assert len(boxes) == 3
    assert all(box["x"] + box["width"] < width for box in boxes)


def test_whole_labels_and_columns_named_like_the_pages_own(show, som, X):
    page = show(explore(som, X))
    page.select_option("#layer", label="price")
    for label in page.locator("#legend .ticks span").all_inner_texts():
        assert 120_000 <= float(label.strip("≤≥ ").replace(",", "")) <= 200_000
    page.mouse.click(*at(page, som, neuron := som.labels_[0]))
    own, (_, rows) = X[som.labels_ == neuron], downloaded(page)
    assert [row["index"] for row in rows] == list(own.index)
    assert [[float(row[name]) for name in X] for row in rows] == own.to_numpy().tolist()
    assert {row["som_neuron"] for row in rows} == {str(neuron)}
    shown = page.locator(".bar", has_text="price").locator("b").inner_text()
    assert float(shown.replace(",", "")) == pytest.approx(own["price"].mean(), abs=60)
    assert page.locator("#layer option", has_text="Hits").count() == 2


def test_a_wide_table_shows_labels_and_text_stays_text(show, rng):
    X = pd.DataFrame(rng.random((60, 20))).add_prefix("c").assign(**{NASTY: ["=1+1", "b"] * 30})
    som = SOM((4, 4)).fit(X)
    page = show(explore(som, X, [NASTY] * 60, title=NASTY, notes=[NASTY]))
    page.mouse.move(*at(page, som, som.labels_[0]))
    expect(page.locator("#tooltip")).to_contain_text(f"Majority target: {NASTY}")
    expect(page.locator("h1")).to_have_text(NASTY)
    expect(page.locator(".plane").last).to_contain_text("=1+1")
    assert downloaded(page)[1][0][NASTY] == "'=1+1"


def test_the_commands_page_has_every_row_as_typed(show, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(plot, "save_all", lambda *_, **__: [])
    typed = pd.DataFrame({"id": [f"{i:05}" for i in range(1007)], "year": "2011"})
    typed["when"] = pd.date_range("2011-01-01", periods=1007, freq="h").strftime("%Y-%m-%d %H:%M")
    typed["share"] = [f"{value}%" for value in rng.integers(1, 99, 1007)]
    typed["flow"] = [f"{value:.3f}" for value in np.sort(rng.random(1007))]
    typed.to_csv(path := tmp_path / "plant.csv", index=False)
    assert not CliRunner().invoke(app, ["fit", str(path), "--out", str(tmp_path / "out")]).exit_code
    page = show()
    expect(page.locator("#notes")).to_contain_text("id (an id)")
    drag_over(page, "#map", [(0.005, 0.01), (1, 0), (1, 1), (0, 1)])
    name, rows = downloaded(page)
    assert name == "plant-selected-rows.csv"
    assert [{key: row[key] for key in typed} for row in rows] == typed.to_dict("records")
    assert [int(row["row"]) for row in rows] == list(range(2, 1009))

    drag_over(page, "#timeline", [(0.4, 0.5), (0.5, 0.5)])
    rows = downloaded(page)[1]
    assert 90 < len(rows) == int(rows[-1]["row"]) - int(rows[0]["row"]) + 1 < 120
    assert selected(page) == sorted({int(row["neuron"]) for row in rows})
    picture = "document.getElementById('timeline').toDataURL()"
    before = page.evaluate(picture)
    page.click(".cluster")
    assert page.evaluate(picture) != before
    page.locator("#find").press_sequentially("00041")
    expect(page.locator("#marked")).to_contain_text("00041")
    assert "00041" in [row["id"] for row in downloaded(page)[1]]


def test_a_sample_says_so_and_keeps_the_outliers(show, som, X):
    wild = X.assign(Hits=np.where(np.arange(300) == 77, 1e6, X["Hits"]))
    page = show(explore(som, wild, columns={"lot": range(300)}, time="lot", max_rows=20))
    expect(page.locator("#download")).to_have_text("Download a sample: 20 rows")
    assert downloaded(page)[0].endswith("-sample.csv")
    page.locator("#find").press_sequentially("tag-77\n")
    expect(page.locator("#marked")).to_contain_text("gross outlier")


def test_a_page_without_rows_gives_none_away(show, som, X):
    page = show(explore(som, X, X["price"], time=range(300), max_rows=0))
    hits, data = som.build_map("hit").ravel(), page.evaluate("explorer.data")
    assert data["table"] is None
    assert np.isnan(page.evaluate("[...explorer.data.layers[0].values]"))[hits < 3].all()
    page.mouse.click(*at(page, som, alone := np.flatnonzero(hits == 1)[0]))
    shown = page.locator(".bar", has_text="price").locator("b").inner_text()
    assert float(shown.replace(",", "")) == pytest.approx(
        som.codebook_.reshape(96, 3)[alone, 2], abs=900
    )


@pytest.mark.parametrize("shape", [(60, 6, 7), (60, 1, 40), (60, 3000)])
def test_fields_and_sparse_rows_have_few_planes(shape, show, rng):
    X = rng.random(shape)
    X = sparse.csr_array(X * (X > 0.99)) if X.ndim == 2 else X
    page = show(explore(som := SOM((3, 3)).fit(X), X))
    page.mouse.click(*at(page, som, som.labels_[0]))
    assert page.locator(".plane").count() <= 24
    assert page.locator("#pattern canvas").count() == (2 if X.ndim == 3 else 0)


def test_a_notebook_gets_the_page_in_a_frame(browser, som, X):
    X = X.set_index([X.index, pd.date_range("2020", periods=300, tz="Asia/Tokyo")])
    with browser.new_page() as page:
        page.set_content(explore(som, X)._repr_html_())
        expect(page.frame_locator("iframe").locator("#table")).to_contain_text("2020-01-01 00:00")


@pytest.mark.parametrize("given", [{"columns": [1]}, {"time": "no"}, {"time": ["a"] * 300}])
def test_further_columns_are_checked(given, som, X):
    with pytest.raises(ValueError, match=next(iter(given))):
        explore(som, X, **given)


def test_a_value_that_never_varies_is_written_plainly(show, som, X):
    module = (resources.files("somatlas.explorer") / "web/format.js").read_text()
    written = "\nreturn [0, 20, 1234.5, 3e-12].map((value) => rounded(value, 1e-15));"
    texts = show(explore(som, X)).evaluate(f"() => {{{module.replace('export ', '')}{written}}}")
    assert texts == ["0", "20", "1,234.5", "3e-12"]
