"""Read a table, infer its schema, split it, encode it and serve its rows."""
