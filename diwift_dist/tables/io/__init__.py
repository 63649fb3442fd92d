"""Files to blocks of cells, and tables back to files. The formats are listed in `formats`."""
