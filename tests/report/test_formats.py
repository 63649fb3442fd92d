import pytest

from diwift_dist.report.figures import MINUS, number, percent, signed


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (0.004, "<1%"), (0.005, "<1%"), (0.336, "34%"), (0.996, ">99%"), (1, "100%"), (None, "n/a")],
)
def test_rounding_never_turns_some_into_none_or_all(share, text):
    assert percent(share) == text


def test_zero_is_never_negative():
    assert [number(-1e-9), signed(-1e-9), signed(-0.25)] == ["0.000", "+0.000", f"{MINUS}0.250"]
