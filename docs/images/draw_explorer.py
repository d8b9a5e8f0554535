"""Draw explorer.png. It needs Chromium on the PATH."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright
from sklearn.datasets import load_wine

from somatlas import SOM, explore

X, y = load_wine(return_X_y=True, as_frame=True)
som = SOM(topology="hexagonal", scale="standard").fit(X)
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 1100})
    page.set_content(explore(som, X, y.rename("cultivar"), title="Wine").html)
    page.wait_for_selector("body[data-ready]")
    page.click(".cluster")
    page.screenshot(path=Path(__file__).with_name("explorer.png"))
