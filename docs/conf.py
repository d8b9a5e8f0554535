"""Sphinx's settings for the manual. `make docs` builds it."""

import somatlas

project = "somatlas"
release = somatlas.__version__
html_title = f"somatlas {release}"
html_theme = "furo"
html_static_path = html_css_files = ["site.css"]
html_show_copyright = False
html_copy_source = False

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
smartquotes_action = "D"  # quotes stay straight, as docstrings quote strings

default_role = "py:obj"
autodoc_member_order = "alphabetical"
autodoc_typehints = "none"  # the docstrings give the types
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator,Module,tuple"}
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

# The pages in order. They are listed here, so that the Markdown has no markup that a git host
# would show as code.
CONTENTS = """
```{toctree}
:hidden:
self
definitions
training
figures
explorer
clustering
monitoring
fault-detection
survey
fields
cytometry
distances
series
command
scale
sizes
pytorch
saved-files
benchmarks
migrating
reference
architecture
```
"""


def _add_contents(app, name, source):
    if name == "index":
        source[0] += CONTENTS


def _skip_plumbing(app, what, name, member, skip, options):
    """Leave out the methods whose docstrings link into scikit-learn's own manual."""
    return name in ("set_output", "get_metadata_routing") or name.endswith("_request") or None


def setup(app):
    """Connect the two hooks."""
    app.connect("autodoc-skip-member", _skip_plumbing)
    app.connect("source-read", _add_contents)
