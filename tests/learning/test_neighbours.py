import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

from tests.learning.examples import examples_of, rings
from tocsin.learning.scorers.base import predicts_attack
from tocsin.learning.scorers.neighbours import NeighbourIndex
from tocsin.learning.stages.neighbours import KnnDistance, Neighbours


@given(st.integers(1, 700), st.integers(1, 11), st.integers(1, 10), st.booleans())
def test_either_search_equals_sorting_all_distances(rows, columns, count, partial):
    # Small whole numbers give exact sums and many ties.
    points = np.random.default_rng(rows).integers(4, size=(rows + 20, columns)).astype(np.float32)
    stored, queries, count = points[:rows], points[rows:], min(count, rows)
    distances, found = NeighbourIndex(stored, count, partial).nearest(queries)
    squares = np.square(queries[:, None] - stored).sum(axis=2)
    assert_array_equal(found, np.argsort(squares, kind="stable")[:, :count])
    assert_allclose(distances, np.sqrt(np.sort(squares)[:, :count]))


def test_the_vote_is_scikit_learns():
    known, later = rings(1000), rings(seed=1).matrix
    expected = KNeighborsClassifier(5).fit(known.matrix, known.classes).predict(later)
    assert_array_equal(predicts_attack(Neighbours(5)(known).apply(later)), expected)


def test_copies_of_a_row_are_kept_only_as_far_as_they_can_be_neighbours():
    step = KnnDistance(3)(examples_of([[0]] * 1000 + [[7]] * 2, np.zeros(1002)))
    assert len(step.index.rows) == 5
    assert_allclose(step.apply(np.array([[1], [7]]))[:, 0], [1, 7 / 3])


@pytest.mark.parametrize(("value", "count"), [(0, 0), (0, 4), (np.nan, 1), (np.inf, 1)])
def test_an_index_that_the_kernel_cannot_search_is_refused(value, count):
    with pytest.raises(ValueError, match="out of range"):
        NeighbourIndex(np.full((3, 2), value, np.float32), count, partial=True)
