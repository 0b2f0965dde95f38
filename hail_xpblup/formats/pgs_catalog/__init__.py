"""Scoring files of the PGS Catalog, format version 2. Only `importer` needs a JVM."""
