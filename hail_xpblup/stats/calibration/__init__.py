"""Calibration of a score: ancestry coordinates, its distribution and error given those, and absolute risk."""
