"""The explorer, driven in headless Chromium."""

import csv
import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from playwright.sync_api import sync_playwright

from somatlas import SOM, explore

NASTY = "</script><b>bold</b><img src=x onerror=console.error(1)>"


@pytest.fixture(scope="module")
def browser():
    program = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if program is None:
        pytest.skip("no Chromium on PATH; on Debian, apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@contextmanager
def opened(browser, explorer, folder):
    explorer.save(folder / "map.html")
    page, problems = browser.new_page(viewport={"width": 1200, "height": 1000}), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    address = (folder / "map.html").as_uri()
    page.on(
        "request",
        lambda r: (
            r.url == address or r.url.startswith(("data:", "blob:")) or problems.append(r.url)
        ),
    )
    page.goto(address)
    page.wait_for_function("window.Bokeh?.documents[0]?.is_idle")
    page.evaluate("window.model = (name) => Bokeh.documents[0].get_model_by_name(name); 0")
    yield page
    page.close()
    assert not problems


def on_screen(page, x, y):
    return page.evaluate(
        """([x, y]) => {
            const view = Bokeh.index.get_one(model("map")), box = view.el.getBoundingClientRect()
            const {x_scale, y_scale} = view.frame
            return [box.left + x_scale.compute(x), box.top + y_scale.compute(y)]
        }""",
        [float(x), float(y)],
    )


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_text("Download the selected rows").click()
    with open(download.value.path(), encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def table(rng):
    X = pd.DataFrame(
        rng.normal(size=(200, 3)), columns=[NASTY, "$$x$$", "=1+1"], index=np.arange(200) * 3
    )
    X.iloc[::7, 1] = np.nan
    return X, pd.Series(np.where(X[NASTY] > 0, NASTY, "@cmd"), name="kind & <i>")


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_switch_layer_select_a_neuron_and_download_its_rows(topology, browser, table, tmp_path):
    X, y = table
    som = SOM((4, 6), topology=topology).fit(X)
    with opened(browser, explore(som, X, y, title=NASTY), tmp_path) as page:
        page.locator("select").select_option(label="=1+1")
        page.wait_for_function("model('neurons').data.shown === model('neurons').data.v6")
        assert_allclose(
            page.evaluate("[...model('neurons').data.shown]"), som.codebook_[..., 2].ravel()
        )
        page.locator("select").select_option(label="Majority kind & <i>")
        page.get_by_text(f"■ {NASTY}").first.wait_for()
        corner, origin = on_screen(page, *som.grid_.positions[23]), on_screen(page, 0, 0)
        assert corner[0] > origin[0]
        assert corner[1] < origin[1]  # row 0 is at the bottom, as in the figures
        page.mouse.move(*corner)
        page.get_by_text("23 (row 3, column 5)").wait_for()
        assert page.locator("img, i").count() == 0
        page.mouse.click(*corner)
        page.wait_for_function("model('selection').indices.length")
        rows = X[som.labels_ == 23]
        header, *lines = downloaded(page)
        assert header == ["row", "neuron", "cluster", "kind & <i>", NASTY, "$$x$$", "'=1+1"]
        assert [int(line[0]) for line in lines] == list(rows.index)
        assert {line[3] for line in lines} <= {NASTY, "'@cmd"}
        assert_allclose(
            [[float(cell or "nan") for cell in line[4:]] for line in lines], rows, rtol=0
        )
        assert (
            page.locator(".slick-row").first.locator(".slick-cell").first.inner_text()
            == lines[0][0]
        )
        assert page.locator(".slick-column-name").all_inner_texts()[3:5] == ["kind & <i>", NASTY]
        bars = page.evaluate("model('bars').data")
        expected = (rows.mean() - X.mean()) / X.std(ddof=0)
        assert_allclose(bars["z"], expected[bars["name"]], atol=1e-5)
        assert page.locator("img, i").count() == 0


def test_a_lasso_on_a_sampled_page(browser, table, tmp_path):
    X, _ = table
    som = SOM((4, 6)).fit(X)
    with opened(browser, explore(som, X, X[NASTY], max_rows=50), tmp_path) as page:
        page.get_by_text("random sample of 50 of the 200 rows").wait_for()
        path = [(0.4, 0.4), (2.6, 0.4), (2.6, 1.6), (0.4, 1.6), (0.4, 0.45)]
        page.mouse.move(*on_screen(page, *path[0]))
        page.mouse.down()
        for point in path[1:]:
            page.mouse.move(*on_screen(page, *point), steps=5)
        page.mouse.up()
        page.wait_for_function("model('bars').data.z.length")
        assert sorted(page.evaluate("[...model('neurons').selected.indices]")) == [7, 8]
        assert f"<b>{np.isin(som.labels_, [7, 8]).sum()}</b>" in page.evaluate(
            "model('status').text"
        )


def test_a_page_without_rows_holds_none(browser, table, tmp_path):
    X, _ = table
    som = SOM((15, 15)).fit(X)
    alone = int(np.flatnonzero(som.build_map("hit").ravel() == 1)[0])
    with opened(browser, explore(som, X, max_rows=0), tmp_path) as page:
        page.get_by_text("rows are left out").wait_for()
        page.mouse.click(*on_screen(page, *som.grid_.positions[alone]))
        page.wait_for_function("model('bars').data.z.length")
        assert page.evaluate("Object.keys(model('rows').data)") == []
        bars, row = (
            page.evaluate("model('bars').data"),
            ((X - X.mean()) / X.std(ddof=0))[som.labels_ == alone],
        )
        assert not np.isclose(bars["z"], row[bars["name"]].iloc[0], atol=1e-3).any()


def test_a_notebook_gets_the_page_in_a_frame(table):
    shown = explore(SOM().fit(table[0]), *table)._repr_html_()
    assert shown.startswith("<iframe")
    assert shown.count("<") == 2


def test_rows_may_have_any_index(table):
    X = table[0].set_index([table[1], np.arange(200)])
    assert "@cmd" in explore(SOM().fit(X), X).html
