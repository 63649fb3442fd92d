"""What a reviewer asks of a fitted model: its rules, cliffs and reasons. It needs no torch."""
