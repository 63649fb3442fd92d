"""The method: how each row gets its columns. `select.py` shows the steps in order."""
