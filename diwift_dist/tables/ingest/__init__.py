"""From a table to split, encoded and shuffled rows."""
