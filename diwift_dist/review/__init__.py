"""What a reviewer asks of a fitted model: its rules, cliffs, doubtful inputs and reasons. It needs no torch."""
