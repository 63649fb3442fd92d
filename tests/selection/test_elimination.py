from diwift_dist.selection.elimination import cheapest_first


def test_elimination_measures_a_redundant_partner_again_before_removing_it():
    left = {"a", "b", "c"}

    def worth(name):
        return 2 if name == "c" else 0 if {"a", "b"} <= left else 9

    for name, _ in cheapest_first("abc", worth, limit=5):
        left.remove(name)
    assert left == {"b"}
