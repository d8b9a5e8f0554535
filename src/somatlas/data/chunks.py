"""Telling chunks of a table from a table, and from items that could be either."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

_CONTAINERS = (list, tuple, deque, ValuesView)  # they hold their items, so looking costs nothing
_RANDOM_SAMPLERS = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


class Chunks:
    """Says that the items of an iterable are chunks of rows, to be read one after another.

    A list of tables that all have one shape could as well be a list of images, so it is refused
    without this. A DataLoader, a generator or your own class does not need it.

    Parameters
    ----------
    iterable : iterable of tables, or a torch Dataset of them
        Of an item ``(X, y)``, `X` is taken. Nothing is copied or kept, so the chunks can be read
        again if the iterable can. A generator cannot, and `fit` refuses it.

    Examples
    --------
    >>> import numpy as np
    >>> from somatlas import SOM
    >>> parts = np.split(np.random.default_rng(0).random((100, 3)), 10)
    >>> len(SOM().fit(Chunks(parts)).labels_)
    100
    """

    def __init__(self, iterable: Iterable[Any] | Dataset[Any]) -> None:
        if not isinstance(iterable, Iterable) and not _is_indexed_dataset(iterable):
            raise TypeError(f"Chunks needs an iterable of tables, got {type(iterable).__name__}.")
        self.items: Any = _unwrapped(iterable)

    def __iter__(self) -> Iterator[Any]:
        if _is_indexed_dataset(self.items):
            return (self.items[index] for index in range(len(self.items)))
        items: Iterable[Any] = self.items
        return iter(items)


def is_stream(X: Any) -> bool:
    """Return whether `X` yields chunks of a table, rather than being one."""
    if isinstance(X, Sequence):  # a list of rows is a table, and so is a list of lists
        first = X[0] if len(X) else None
        return len(_shape(first)) >= 2 or hasattr(type(first), "collect_schema")  # a LazyFrame
    whole = hasattr(X, "__array__") or hasattr(X, "shape") or isinstance(X, Mapping | Set)
    return not whole and isinstance(X, Iterable)


def is_one_shot(source: Any) -> bool:
    """Return whether `source` is sure to yield its chunks only once."""
    return isinstance(_unwrapped(source), Iterator)


def declared_order(source: Any) -> bool | None:
    """Return whether `source` keeps one order on every pass; None if only reading it can tell."""
    source = _unwrapped(source)
    if isinstance(source, (*_CONTAINERS, Iterator)):  # an iterator has one pass, so one order
        return True
    if not isinstance(source, DataLoader) or isinstance(source.dataset, IterableDataset):
        return None
    sampler: Any = source.sampler if source.batch_sampler is None else source.batch_sampler
    sampler = sampler.sampler if type(sampler) is BatchSampler else sampler
    # A DistributedSampler repeats its shuffle until set_epoch is called, so reading would miss it.
    if isinstance(sampler, _RANDOM_SAMPLERS) or getattr(sampler, "shuffle", None) is True:
        return False
    return True if type(sampler) is SequentialSampler and source.in_order else None


def table_of(item: Any) -> Any:
    """Return the `X` of an item ``[X]`` or ``(X, y)``, as a DataLoader yields; else the item."""
    paired = isinstance(item, list | tuple) and item and len(getattr(item[0], "shape", ())) >= 2
    return item[0] if paired else item


def refuse_ambiguous(X: Any, name: str = "X", chunks_allowed: bool = True) -> None:
    """Refuse a list or a Dataset whose items could each be one row, or a chunk of rows."""
    if _is_indexed_dataset(X) and len(X):
        first = X[0]
        if len(_shape(first)) >= 2:
            raise _ambiguous(X, first, name, chunks_allowed)
        if isinstance(first, list | tuple) and first and len(_shape(first[0])) == 1:
            raise ValueError(
                f"{name} is a Dataset of tuples, not a table. Pass its rows: "
                f"{_joined('stack', X, first[0], name, paired=True)}"
                + (f", or DataLoader({name}, batch_size=4096)." if chunks_allowed else ".")
            )
    elif isinstance(X, _CONTAINERS) and len(X):
        first = next(iter(X))
        shape = _shape(first)
        # Tables of one row read the same either way. A single table, read as one row, could
        # neither train a map nor have the width of one that it has as a chunk.
        plainly_chunks = len(shape) == 2 and (len(X) == 1 or shape[0] <= 1)
        if len(shape) >= 2 and not plainly_chunks and all(_shape(item) == shape for item in X):
            raise _ambiguous(X, first, name, chunks_allowed)


def refuse_labelled_sample(source: Any, item: Any) -> None:
    """Refuse an `item` of an iterable Dataset that is a table with one label, as an image is."""
    if isinstance(source, Dataset) and table_of(item) is not item and len(item) > 1:
        label = item[1]
        if np.isscalar(label) or getattr(label, "shape", None) == ():
            raise _ambiguous(source, item, "X", chunks_allowed=True)


def _ambiguous(X: Any, first: Any, name: str, chunks_allowed: bool) -> ValueError:
    table, shape = table_of(first), _shape(first)
    paired = table is not first
    stacked = _joined("stack", X, table, name, paired)
    advice = f"If each is one row, such as an image, pass {stacked}."
    if shape[1:] == (1,):
        advice += f" If each is one column, pass {_joined('hstack', X, table, name, paired)}."
    joined = _joined("concatenate", X, table, name, paired)
    whole = f"somatlas.Chunks({name})" if chunks_allowed else joined
    advice += f" If they are chunks of rows, pass {whole}."
    return ValueError(f"{name} is not one table: it holds items of shape {shape}. {advice}")


def _joined(function: str, X: Any, table: Any, name: str, paired: bool) -> str:
    """Return the code that joins the items of `X`, of which `table` is one, by a `function`."""
    library = "np.ma" if isinstance(table, np.ma.MaskedArray) else "np"
    if isinstance(table, Tensor) and (table.requires_grad or not table.is_cpu):
        library = "torch"
    if _is_indexed_dataset(X):
        items = f"[{name}[i]{'[0]' if paired else ''} for i in range(len({name}))]"
    elif paired:
        items = f"[item[0] for item in {name}]"
    else:
        items = name if isinstance(X, list | tuple) else f"list({name})"
    return f"{library}.{function}({items})"


def _shape(item: Any) -> tuple[int, ...]:
    return tuple(getattr(table_of(item), "shape", ()))


def _is_indexed_dataset(X: Any) -> bool:
    return isinstance(X, Dataset) and not isinstance(X, Iterable) and hasattr(X, "__len__")


def _unwrapped(source: Any) -> Any:
    return source.items if isinstance(source, Chunks) else source
