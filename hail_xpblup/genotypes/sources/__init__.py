"""One reader for each genotype format, behind the interface `base.Genotypes`."""
