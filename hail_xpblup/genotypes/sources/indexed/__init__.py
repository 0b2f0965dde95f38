"""Genotypes in PGEN, BGEN and .bed files, whose variants can be read in any order."""
