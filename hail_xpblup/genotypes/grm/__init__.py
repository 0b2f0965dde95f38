"""Computing and storing genetic relationship matrices (GRMs)."""
