"""Genotypes at 2 bits a call or 8 bits a dosage, and matrix products with them."""
