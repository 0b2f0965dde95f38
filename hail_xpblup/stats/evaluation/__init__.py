"""Accuracy statistics, association tests and disclosure control."""
