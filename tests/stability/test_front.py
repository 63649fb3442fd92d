from diwift_dist.stability.front import front_figure, front_table, make_front


def point(label, accuracy, phi, columns, given_prior=False):
    return {
        "label": label,
        "group": "all",
        "accuracy": {"mean": accuracy, "interval": [accuracy - 0.01, accuracy + 0.01]},
        "stability": {"mean": phi, "interval": None},
        "columns": {"mean": columns, "interval": None},
        "given_prior": given_prior,
        "disjoint": None,
    }


FRONT = make_front(
    "routed",
    5,
    "AUC",
    "",
    [
        point("accurate", 0.9, 0.6, 6),
        point("same", 0.9, 0.6, 6),
        point("stable", 0.8, 0.9, 6, given_prior=True),
        point("beaten", 0.8, 0.8, 6),
        point("small", 0.7, 0.5, 2),
        point("empty", 0.5, None, 0),
    ],
)


def test_only_a_beaten_point_is_off_the_front():
    assert [point["label"] for point in FRONT["points"] if not point["pareto"]] == ["beaten"]


def test_with_costs_the_front_weighs_cost_and_not_the_number_of_columns():
    cheap = point("cheap", 0.9, 0.6, 8) | {"cost": {"mean": 1.5, "interval": None}}
    dear = point("dear", 0.9, 0.6, 2) | {"cost": {"mean": 7.25, "interval": None}}
    front = make_front("routed", 5, "AUC", "", [cheap, dear])
    assert [each["pareto"] for each in front["points"]] == [True, False]
    assert "7.25" in front_table(front)


def test_the_table_marks_what_is_conditional_or_undefined():
    lines = {line.split()[0]: line for line in front_table(FRONT).splitlines()}
    assert lines["stable"].split()[1:6] == ["0.8000", "[0.7900,", "0.8100]", "0.900", "*"]
    assert "*" not in lines["accurate"]
    assert "undefined" in lines["empty"]
    assert lines["*"] == "* given the prior"


def test_the_plot_names_every_point_that_has_a_place():
    (axes,) = front_figure(FRONT).axes
    assert [text.get_text() for text in axes.texts] == ["accurate", "same", "stable", "beaten", "small"]
    assert "given the prior" in axes.get_xlabel()
