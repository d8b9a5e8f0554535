"""Draw the manual's pictures. Run it from the repository's root; it needs Chromium."""

import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from playwright.sync_api import sync_playwright
from sklearn.datasets import load_digits, load_wine

from somatlas import SOM, explore, plot

FOLDER = Path(__file__).parent

X, y = load_digits(return_X_y=True, as_frame=True)
som = SOM((20, 22), topology="hexagonal").fit(X)
clusters = som.cluster("ward", 10)
figure, axes = plt.subplots(1, 3, figsize=(15, 3.6), layout="constrained")
plot.distance_map(som, clusters=clusters, ax=axes[0])
plot.samples(som, X, y.rename("digit"), ax=axes[1])
plot.classification_map(som, X, y.rename("digit"), ax=axes[2])
figure.savefig(FOLDER / "digits.png", dpi=90, bbox_inches="tight")

X, y = load_wine(return_X_y=True, as_frame=True)
som = SOM(topology="hexagonal", scale="standard").fit(X)
planes = plot.component_planes(som, range(12), clusters=som.cluster("ward", 3))
planes.savefig(FOLDER / "wine-planes.png", dpi=85)

with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    explore(som, X, y, title="Wine").save(path := Path(scratch, "map.html"))
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1130, "height": 860})
    page.goto(path.as_uri())
    page.wait_for_function("window.Bokeh?.documents[0]?.is_idle")
    neurons = "Bokeh.documents[0].get_model_by_name('neurons')"
    page.evaluate(f"{neurons}.selected.indices = [0, 1, 10, 11, 20]")
    page.wait_for_timeout(500)
    page.screenshot(path=FOLDER / "explorer.png")
