"""Per-sample values and ID lists: their alignment to the genotypes, and sample QC."""
