import numpy as np
import pytest

from diwift_dist.errors import InputError
from diwift_dist.model.intervals import Intervals, Predicted, Spread

TWO_ROUTES = np.array([[True, False] * 5, [False, True] * 5])


def rows(rng, count, routes=TWO_ROUTES, noise=(1.0, 4.0)):
    """Predictions, masks, absolute errors and weights, where each route has its own noise."""
    route = rng.integers(len(routes), size=count)
    errors = np.abs(rng.standard_t(4, count)) * np.resize(noise, len(routes))[route]
    return rng.normal(size=count), routes[route], errors, np.ones(count)


def predicted(predictions, masks):
    return Predicted(predictions, np.zeros(masks.shape, np.float32), masks)


def calibrated(spread, predictions, masks, errors, weights):
    return Intervals(spread, np.zeros(0), np.zeros(0)).calibrated(
        predicted(predictions, masks), predictions + errors, weights
    )


def fitted(rng, count, **kinds):
    return calibrated(Spread.fit(*rows(rng, 2 * count, **kinds)), *rows(rng, count, **kinds))


def covered(intervals, fresh, coverage=0.9):
    predictions, masks, errors, _ = fresh
    return errors <= intervals.bounds(predicted(predictions, masks), coverage)[:, 1] - predictions


def test_the_quantile_is_the_conformal_one():
    level = Spread(np.zeros(1), np.ones(1), TWO_ROUTES[:0], np.zeros(0))
    masks = TWO_ROUTES[[0] * 19]
    intervals = calibrated(level, np.zeros(19), masks, np.arange(19.0, 0, -1), np.ones(19))
    reaches = [
        intervals.bounds(predicted(np.array([10.0]), masks[:1]), coverage).tolist() for coverage in (0.9, 0.91, 0.5)
    ]
    assert reaches == [[[-8, 28]], [[-9, 29]], [[0, 20]]]
    with pytest.raises(InputError, match=r"19 validation rows.*at most 0\.95"):
        intervals.bounds(predicted(np.zeros(1), masks[:1]), 0.96)


def test_a_noisier_route_gets_wider_intervals_and_both_are_covered():
    rng = np.random.default_rng(0)
    intervals, fresh = fitted(rng, 2000), rows(rng, 20_000)
    quiet, noisy = np.diff(intervals.bounds(predicted(np.zeros(2), TWO_ROUTES), 0.9))[:, 0]
    assert noisy / quiet == pytest.approx(4, rel=0.1)
    inside = covered(intervals, fresh)
    assert [inside[fresh[1][:, side]].mean() for side in (0, 1)] == pytest.approx([0.9, 0.9], abs=0.02)


def test_the_width_follows_the_prediction():
    rng = np.random.default_rng(0)
    predictions, masks, errors, weights = rows(rng, 3000, noise=[1.0])
    spread = Spread.fit(predictions, masks, errors * np.exp(predictions), weights)
    low, high = spread(np.array([-1.0, 1.0]), masks[:2])
    assert high / low == pytest.approx(np.exp(2), rel=0.3)


def test_hundreds_of_small_routes_with_the_same_noise_are_pooled():
    rng = np.random.default_rng(0)
    factors = Spread.fit(*rows(rng, 4000, routes=rng.random((300, 20)) < 0.5, noise=[1.0])).factors
    assert len(factors) > 100
    assert np.abs(factors - 1).max() < 0.15


def test_coverage_holds_on_average_with_few_rows_and_many_routes():
    rng = np.random.default_rng(0)
    routes = rng.random((12, 9)) < 0.5
    shares = [covered(fitted(rng, 39, routes=routes), rows(rng, 200, routes=routes)).mean() for _ in range(300)]
    assert np.mean(shares) == pytest.approx(0.9, abs=0.01)


def test_weights_say_which_rows_count():
    rng = np.random.default_rng(0)
    predictions, masks, errors, _ = rows(rng, 4000, routes=TWO_ROUTES[:1])
    weights = np.where(errors > 1, 5.0, 1.0)
    spread = Spread.fit(predictions, masks, errors, weights)
    intervals = calibrated(spread, predictions, masks, errors, weights)
    inside = covered(intervals, (predictions, masks, errors, weights))
    assert np.average(inside, weights=weights) == pytest.approx(0.9, abs=0.005)


def test_an_exact_fit_gives_intervals_of_no_width():
    exact = np.arange(300.0), TWO_ROUTES[[0, 1] * 150], np.zeros(300), np.ones(300)
    assert not np.diff(calibrated(Spread.fit(*exact), *exact).bounds(predicted(*exact[:2]), 0.9)).any()


@pytest.mark.parametrize("coverage", [0, 1, 90, -0.5, float("nan"), "0.9"])
def test_a_coverage_that_is_no_share_is_refused(coverage):
    with pytest.raises(InputError, match="between 0 and 1"):
        fitted(np.random.default_rng(0), 50).bounds(predicted(np.zeros(2), TWO_ROUTES), coverage)


def test_a_route_is_widened_only_where_it_is_missed_beyond_chance():
    masks, spread = TWO_ROUTES[[0] * 500 + [1] * 500], Spread(np.zeros(1), np.ones(1), TWO_ROUTES, np.ones(2))

    def factors(first, second):
        return spread.evened(masks, np.r_[np.arange(500) < first, np.arange(500) < second], np.ones(1000)).factors

    assert factors(48, 52).tolist() == [1, 1]
    assert factors(20, 80) == pytest.approx([0.81, 1.17], abs=0.02)
