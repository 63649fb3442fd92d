"""How values are written: the parsers of numbers and times, their notations, codes and the target's labels."""
