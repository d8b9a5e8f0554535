"""Giving each category the say of one number, and each layer its share."""

from __future__ import annotations

import numpy as np
import torch

from somatlas.data.layers import layer_factors
from somatlas.data.schema import Schema
from somatlas.distances import Distance, Scaling
from somatlas.grid import Floats


def balanced(
    schema: Schema, scaling: Scaling, spreads: Floats, kind: Distance, scale: str | None
) -> Scaling:
    """Return the `scaling` that `scale` gave the features, with categories and layers evened out.

    `spreads` are the features' standard deviations.
    """
    encoding, power = schema.encoding, kind.power
    weights, unit = scaling.weights.cpu().numpy().copy(), scaling.unit.cpu().numpy().copy()
    # Two levels differ in two features, so a category varies like one number with half the sum.
    deviations = np.sqrt(np.add.reduceat(spreads**2, encoding.starts))
    deviations[encoding.nominal] /= np.sqrt(2)
    column_units = unit[encoding.starts]
    for column, levels in encoding.levels.items() if scale or kind.of_points else ():
        if scale != "minmax" and not (scale is None and levels.is_flag):
            column_units[column] = deviations[column] or 1.0
        own = column_units[column]
        if not levels.ordered:
            # The column's weight is shared among its features, which their unit makes up for.
            own *= 2 ** (1 / (power if kind.form is None else kind.form.norm)) / encoding.widths[
                column
            ] ** (1 / power)
        unit[encoding.features_of(column)] = own
    if schema.layer_weights:
        says = np.add.reduceat(weights, encoding.starts) * (deviations / column_units) ** power
        weights *= layer_factors(encoding, schema.layer_weights, says)[encoding.owners]
    device = scaling.unit.device
    return Scaling(
        torch.from_numpy(weights).to(device), scaling.origin, torch.from_numpy(unit).to(device)
    )
