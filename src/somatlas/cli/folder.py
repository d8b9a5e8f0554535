"""The folder of results, which is replaced as a whole or not at all."""

from __future__ import annotations

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def earlier_results(folder: Path, source: Path | None, force: bool) -> list[Path]:
    """Return the results in `folder` that a new run replaces, if it may."""
    from somatlas import plot  # `predict` is not to wait for matplotlib

    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out must be a folder, and {folder} is a file.")
    figures = rf"({'|'.join(plot.__all__)})(_\d+)?\.({'|'.join(plot.FORMATS)})"
    ours = rf"model\.som|(rows|neurons|clusters|regions)\.csv|map\.html|{figures}"
    found = sorted(path for path in folder.glob("*") if re.fullmatch(ours, path.name))
    for path in found:
        require_free(path, [source] if source else [], force)
    return found


def require_free(path: Path, inputs: list[Path], force: bool) -> None:
    """Refuse to overwrite an input ever, and anything else without `force`."""
    if not path.exists():
        return
    if any(each.exists() and path.samefile(each) for each in inputs):
        raise ValueError(f"{path} is an input, and would be overwritten. Choose another --out.")
    if path.is_dir():
        raise ValueError(
            f"{path} is a folder, where a file is to be written. Choose another --out."
        )
    if not force:
        raise FileExistsError(
            f"{path} exists already. Pass --force to overwrite, or choose another --out."
        )


@contextmanager
def staged(folder: Path, earlier: list[Path]) -> Iterator[Path]:
    """Yield a draft folder, whose files replace the `earlier` ones once they are all there."""
    folder = folder.resolve()
    draft = (
        next(p for p in (folder, *folder.parents) if p.exists()) / f".somatlas-{uuid.uuid4().hex}"
    )
    try:
        draft.mkdir()
    except OSError as error:
        raise OSError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        yield draft
        folder.mkdir(parents=True, exist_ok=True)
        written = sorted(draft.iterdir())
        _move_all(
            [(path, draft / f"earlier-{path.name}") for path in earlier if path.exists()]
            + [(path, folder / path.name) for path in written]
        )
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make all `moves` or none. On Windows, a file that another program has open cannot move."""
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.replace(target)
    except BaseException as error:
        for source, target in reversed(begun):
            if not source.exists():
                target.replace(source)
        if isinstance(error, PermissionError):
            raise OSError(f"Cannot replace {begun[-1][0].name}. Is it open elsewhere?") from error
        raise
