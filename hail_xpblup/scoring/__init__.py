"""Aligning models to genotypes, and computing scores."""
