"""The HTML report and its plots, from plain data. Nothing here imports Hail."""
