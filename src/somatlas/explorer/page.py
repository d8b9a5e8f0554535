"""One HTML file, put together from the files in `web/` and the content."""

from __future__ import annotations

import base64
import html
import json
import math
import re
import zlib
from importlib.resources import files
from typing import Any

import numpy as np

from somatlas.explorer.content import Content

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)


def render(content: Content, title: str) -> str:
    """Return the page, with everything that it needs inside."""
    data = json.dumps(_plain(vars(content)), separators=(",", ":"), allow_nan=False)
    parts = {
        "title": html.escape(title.encode(errors="replace").decode()),
        "style": _read("style.css"),
        "script": "\n".join(_modules("main.js", {}).values()),
        "data": data.replace("<", "\\u003c"),  # so that no text can end its element
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], _read("page.html"))


def _read(name: str) -> str:
    return files(__package__).joinpath("web", name).read_text("utf-8")


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """Add a module to those `found`, after the ones it imports. They will share one scope."""
    if name not in found:
        source = _read(name)
        for imported in _IMPORT.findall(source):
            _modules(imported, found)
        found[name] = re.sub(r"(?m)^export ", "", _IMPORT.sub("", source))
    return found


def _plain(value: Any) -> Any:
    """Return a value as JSON can hold it. `web/payload.js` undoes this."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return _compressed("text", value)
    if isinstance(value, np.ndarray):
        kind = _array_type(value)
        return _compressed(kind, value.astype(f"<{kind}").tobytes())
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _array_type(values: Any) -> str:
    if values.dtype.kind == "b":
        return "u1"
    if values.dtype.kind in "iu" and np.abs(values).max(initial=0) < 2**31:
        return "i4"
    return "f4" if values.dtype == np.float32 else "f8"


def _compressed(kind: str, raw: bytes) -> dict[str, str]:
    # Floats that use all their digits hardly shrink, and trying takes most of the page's time.
    probe = raw[:16_384]
    level = 1 if len(zlib.compress(probe, 1)) < 0.85 * len(probe) else 0
    return {"packed": kind, "bytes": base64.b64encode(zlib.compress(raw, level)).decode()}
