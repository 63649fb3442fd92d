"""Time and memory as tables grow."""
