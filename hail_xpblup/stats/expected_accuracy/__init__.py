"""Estimators of prediction accuracy from training data alone."""
