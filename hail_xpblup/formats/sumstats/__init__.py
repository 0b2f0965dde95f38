"""Summary statistics of a GWAS. Only `importer` needs a JVM."""
