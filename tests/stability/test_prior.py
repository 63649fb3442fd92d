from dataclasses import dataclass

import numpy as np
import pandas as pd

from diwift_dist.stability.prior import SelectorPrior, StabilityPenalty
from diwift_dist.tables.encoder import Column, Encoder

CLASSES = np.array([0, 1])
NEW = Encoder(
    (Column("fresh", "number"), Column("size", "number"), Column("colour", "category", ("blue", "red"))), CLASSES
)
OLD = Encoder(
    (Column("colour", "category", ("red",)), Column("gone", "number"), Column("size", "number", center=5.0)), CLASSES
)
CELLS = NEW.encode(pd.DataFrame({"fresh": [1.0, 2.0], "size": [1.0, 2.0], "colour": ["red", "blue"]})).cells


@dataclass
class Reader:
    """Reads `colour`, and `size` where the colour has the code 1."""

    encoder: Encoder
    digest: str = "reader"

    def masks(self, cells):
        names = np.array(self.encoder.names)
        return (names == "colour") | ((names == "size") & (cells[:, names == "colour"] == 1))


def test_the_previous_model_is_asked_in_its_own_coding_and_a_new_column_is_neutral():
    np.testing.assert_array_equal(SelectorPrior(NEW, previous=Reader(OLD))(CELLS), [[0.5, 1, 1], [0.5, 0, 1]])


def test_bootstraps_give_frequencies():
    other = Reader(Encoder(tuple(NEW.columns[index] for index in (1, 0, 2)), CLASSES))
    np.testing.assert_array_equal(SelectorPrior(NEW, (Reader(NEW), other))(CELLS), [[0, 0, 1], [0.5, 0.5, 1]])


def test_the_previous_model_outweighs_bootstraps_that_contradict_it():
    prior = SelectorPrior(NEW, (Reader(NEW),), Reader(OLD))
    np.testing.assert_array_equal(prior(CELLS), [[0, 0.75, 1], [0, 0.25, 1]])


@dataclass
class Listed:
    rows: list

    def masks(self, cells):
        return np.array(self.rows, bool)


def test_a_cell_is_cheaper_where_most_bootstraps_read_it():
    usual, other = [1, 1, 0], [1, 0, 1]
    bootstraps = [Listed([usual, usual, usual, other if number < 3 else usual, other]) for number in range(5)]
    penalties = StabilityPenalty(SelectorPrior(NEW, tuple(bootstraps)), 1).penalties(np.zeros((5, 3), np.float32))
    np.testing.assert_array_equal(penalties < 0, [usual, usual, usual, other, other])


def test_a_previous_model_is_followed_as_firmly_in_columns_that_it_seldom_reads():
    penalties = StabilityPenalty(SelectorPrior(NEW, previous=Reader(OLD)), 1).penalties(CELLS)
    np.testing.assert_array_equal(penalties / np.abs(penalties).max(), [[0, -1, -1], [0, 1, -1]])


def test_the_key_follows_each_models_content_and_role():
    one, two = Reader(NEW, "one"), Reader(NEW, "two")
    priors = [((one,), None), ((two,), None), ((), one), ((one, two), None), ((one,), two)]
    assert len({SelectorPrior(NEW, *parts).key for parts in priors}) == len(priors)
