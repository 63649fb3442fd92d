"""A whole run in a folder: its checks, its kept stages, its lock and its outputs."""
