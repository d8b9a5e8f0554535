"""Compiled shortest paths over a map, from a few neighbouring neurons at once.

Their paths spread over much the same neurons, so each source has a vector lane. A neuron is queued
again whenever a lane improves, until no lane can shorten a path that is asked for.
"""

from __future__ import annotations

import math

from numba import float64, int64, types

from somatlas.jit import Array, array, compiled, keep_compact

SOURCES = 16


@compiled()
def _improve(lengths: Array, origin: Array, neuron: int, step: float, limits: Array) -> bool:
    """Shorten the paths to a `neuron` by a `step` from `origin`; say if any that matters is."""
    keep_compact()
    improved = False
    for lane in range(SOURCES):
        through, known = origin[lane] + step, lengths[neuron, lane]
        better = (through < known) & (through < limits[lane])
        lengths[neuron, lane] = through if better else known
        improved |= better
    return improved


@compiled(entry=True)
def shortest_paths(
    adjacent: Array,
    steps: Array,
    sources: Array,
    lanes: Array,
    targets: Array,
    lengths: Array,
    states: Array,
    lists: Array,
    vectors: Array,
    found: Array,
) -> None:
    """Write the path from ``sources[lanes[i]]`` to ``targets[i]``, for each i.

    `lengths` is infinite and `states` is 0, before and after. State 1 is reached, 2 queued.
    """
    queue, reached, limits, origin = lists[0], lists[1], vectors[0], vectors[1]
    head, waiting, n_reached = 0, len(sources), len(sources)
    for lane, source in enumerate(sources):
        lengths[source, lane], states[source] = 0.0, 2
        queue[lane] = reached[lane] = source
    while waiting:
        for lane in range(SOURCES):
            limits[lane] = 0.0
        for i in range(len(targets)):
            limits[lanes[i]] = max(limits[lanes[i]], lengths[targets[i], lanes[i]])
        for _ in range(waiting):
            neuron = queue[head]
            head, waiting, states[neuron] = (head + 1) % len(queue), waiting - 1, 1
            for lane in range(SOURCES):
                origin[lane] = lengths[neuron, lane]
            for side, other in enumerate(adjacent[neuron]):
                if other < 0 or not _improve(lengths, origin, other, steps[neuron, side], limits):
                    continue
                if not states[other]:
                    reached[n_reached] = other
                    n_reached += 1
                if states[other] != 2:
                    queue[(head + waiting) % len(queue)], states[other] = other, 2
                    waiting += 1
    for i in range(len(targets)):
        found[i] = lengths[targets[i], lanes[i]]
    for neuron in reached[:n_reached]:
        states[neuron] = 0
        for lane in range(SOURCES):
            lengths[neuron, lane] = math.inf


SIGNATURES = {
    shortest_paths: (
        *(array(int64, 2), array(float64, 2), *[array(int64, 1)] * 3, array(float64, 2, True)),
        *(array(types.uint8, 1, True), array(int64, 2, True), array(float64, 2, True)),
        array(float64, 1, True),
    )
}
