"""The `save` method of every estimator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from sklearn.utils.validation import check_is_fitted

from somatlas.files import PathLike


class Saveable(ABC):
    """An estimator that can be saved. The keys of its state are part of the file format."""

    def save(self, path: PathLike) -> None:
        """Write the fitted estimator to one file, which `somatlas.load` opens.

        A crash or a full disk leaves an earlier file of that name whole.
        """
        from somatlas import storage

        check_is_fitted(self)
        storage.save(self, path)

    @abstractmethod
    def _state(self) -> dict[str, Any]:
        """Return all that fitting has learned."""

    @abstractmethod
    def _restore(self, state: dict[str, Any]) -> None:
        """Become fitted from what `_state` returned."""
