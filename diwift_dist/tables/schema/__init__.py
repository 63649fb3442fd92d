"""What each column means: its type, its format and its codes for missing."""
