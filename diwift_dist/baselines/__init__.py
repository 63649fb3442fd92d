"""Other selectors behind one interface."""
