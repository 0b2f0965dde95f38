"""Fitting a model, from checked arguments to variant effects."""
