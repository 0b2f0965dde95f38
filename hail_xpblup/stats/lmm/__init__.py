"""Linear mixed models: REML with dense or matrix-free relationship matrices."""
