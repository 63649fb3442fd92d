"""Files to blocks of cells, and tables back to files."""
