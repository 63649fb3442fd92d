from diwift_dist.selection.backward import cheapest_first


def test_elimination_measures_a_redundant_partner_again_before_removing_it():
    left = {"a", "b", "c"}

    def worth(name):
        return 2 if name == "c" else 0 if {"a", "b"} <= left else 9

    removed = []
    for name, value in cheapest_first("abc", worth):
        left.remove(name)
        removed.append((name, value))
    assert removed == [("a", 0), ("c", 2), ("b", 9)]
