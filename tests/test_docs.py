"""The code in the README and the manual runs, and the reference is complete."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import somatlas

ROOT = Path(__file__).parents[1]
CODE = {
    page.name: code
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if (code := "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)))
}
WITHOUT_EXTRAS = """
import os, sys
from importlib.machinery import PathFinder

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, *args):
        if name not in ("pandas", "xarray", "anndata", "pyarrow", "faiss", "triton"):
            return super().find_spec(name, *args)

sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
os.environ["MPLBACKEND"] = "agg"
"""


@pytest.mark.parametrize("page", CODE)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {}
    exec(CODE[page], names)
    plt.close("all")
    assert names["som"].codebook_.size


def test_the_first_examples_need_no_extras(tmp_path):
    code = "\n".join([WITHOUT_EXTRAS, CODE["README.md"], CODE["index.md"]])
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "map.html").exists()


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs/reference.rst").read_text("utf-8")
    assert set(re.findall(r"^\.\. auto\w+:: somatlas\.(\w+)$", page, re.M)) == set(somatlas.__all__)
    # automodule lists a module's __all__, but leaves out whatever has no docstring.
    for module in (somatlas.plot, somatlas.nn):
        assert f".. automodule:: {module.__name__}\n" in page
        assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_the_gallery_has_every_figure():
    page = (ROOT / "docs/figures.md").read_text("utf-8")
    assert [name for name in somatlas.plot.__all__ if f"`{name}" not in page] == []


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"])
def test_links_outside_the_site_resolve(page):
    for path, anchor in re.findall(r"\]\(([^:#)]+)#?([^)]*)\)", (ROOT / page).read_text("utf-8")):
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
