"""The fields in which VCF and .pvar files state the quality of a variant."""

import re

# FILTER and FT values that are no failure: Minimac's marks of typed sites, and the homozygous reference calls
# of DeepVariant, Clair3 and Platypus.
_PASSING_FLAGS = ("PASS", ".", "", "GENOTYPED", "GENOTYPED_ONLY", "TYPED", "TYPED_ONLY", "IMPUTED", "RefCall")
_PASSING_FLAG = "(" + "|".join(map(re.escape, _PASSING_FLAGS)) + ")"
PASSING_FILTER_PATTERN = f"(?i)^{_PASSING_FLAG}(;{_PASSING_FLAG})*$"

# INFO keys of Minimac, of Beagle, and of IMPUTE and GLIMPSE, in order of precedence.
IMPUTATION_R2_FIELDS = ("R2", "DR2", "INFO")
R2_TOLERANCE = 1e-6  # a value at the threshold passes, also if it was stored as float32
