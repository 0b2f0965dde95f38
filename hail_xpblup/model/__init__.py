"""The model: its Table, and the directory that stores it."""
