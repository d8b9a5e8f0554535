import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM, Grid

import reference


@st.composite
def grids(draw):
    topology, pbc = draw(st.sampled_from(reference.LAYOUTS))
    rows, cols = draw(st.integers(1, 8)), draw(st.integers(1, 8))
    return Grid((rows + rows % 2 * (pbc and topology == "hexagonal"), cols), topology, pbc)


@given(grids())
def test_positions_and_distances(grid):
    assert_allclose(grid.positions, reference.positions(grid.shape, grid.topology))
    every = np.arange(grid.n_neurons)
    expected = reference.grid_distances(grid.shape, grid.topology, grid.pbc)
    assert_allclose(grid.distance(every[:, None], every), expected)


@given(grids(), st.integers(0, 5))
def test_neighborhoods_hold_each_neuron_once(grid, order):
    expected = reference.within_order(grid.shape, grid.topology, grid.pbc, order)
    np.fill_diagonal(expected, False)
    for found, wanted in zip(grid.neighbors(order), expected, strict=True):
        assert sorted(found[found >= 0]) == list(np.flatnonzero(wanted))


@pytest.mark.parametrize("shape", [(11, 7), (7, 11)])
def test_hexagons_have_six_neighbours_at_distance_one(shape):
    grid = Grid(shape, "hexagonal")
    counts = (grid.adjacent >= 0).sum(axis=1).reshape(shape)
    assert (counts[1:-1, 1:-1] == 6).all()
    neuron, side = np.nonzero(grid.adjacent >= 0)
    other = grid.adjacent[neuron, side]
    assert (grid.distance(neuron, other) == 1).all()
    assert set(zip(neuron, other, strict=True)) == set(zip(other, neuron, strict=True))


@pytest.mark.parametrize(
    ("shape", "topology", "count"),
    [
        ((2, 2), "rectangular", 3),
        ((2, 3), "rectangular", 5),
        ((3, 3), "rectangular", 8),
        ((1, 5), "rectangular", 2),
        ((2, 2), "hexagonal", 3),
        ((2, 3), "hexagonal", 4),
        ((4, 3), "hexagonal", 6),
    ],
)
def test_every_neuron_of_a_narrow_torus_has_as_many_neighbours(shape, topology, count):
    assert {len(set(row) - {-1}) for row in Grid(shape, topology, True).adjacent} == {count}


def test_hexagonal_torus_needs_even_rows(rng):
    with pytest.raises(ValueError, match="even number of rows"):
        SOM((5, 4), topology="hexagonal", pbc=True).fit(rng.random((9, 2)))
    for n in range(1, 150, 7):
        som = SOM(topology="hexagonal", pbc=True, n_epochs=1).fit(rng.random((n, 2)))
        assert som.grid_.shape[0] % 2 == 0


@given(grids(), st.integers(0, 99))
def test_nearest_neuron_of_a_position(grid, seed):
    xy = np.random.default_rng(seed).uniform(-3, 11, (50, 2))
    gaps = np.abs(xy[:, None] - grid.positions)
    if grid.pbc:
        gaps = np.minimum(gaps % grid.period, -gaps % grid.period)
    assert_array_equal(grid.nearest(xy), np.linalg.norm(gaps, axis=2).argmin(axis=1))


def test_coordinates_name_the_prototype(rng):
    codebook = rng.random((3, 5, 4))
    som = SOM.from_codebook(codebook)
    assert_array_equal(
        som.codebook_[som.grid_.coordinates(som.predict([codebook[2, 1]]))], [codebook[2, 1]]
    )
    assert som.grid_.coordinates(11) == (2, 1)
    assert som.grid_.coordinates(-1) == (-1, -1)
    assert [t.tolist() for t in som.grid_.coordinates(torch.tensor([7, -1]))] == [[1, -1], [2, -1]]
    with pytest.raises(ValueError, match="-1 to 14"):
        som.grid_.coordinates([15])


def test_pickle_leaves_the_tables_out():
    grid = Grid((100, 100), "hexagonal")
    assert grid.adjacent.shape == (10_000, 6)
    assert len(saved := pickle.dumps(grid)) < 200
    assert pickle.loads(saved) == grid
