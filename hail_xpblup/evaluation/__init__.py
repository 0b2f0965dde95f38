"""Measuring the accuracy of scores in test samples."""
