"""Profit after fees, beside the ways in which data is bought by hand."""
