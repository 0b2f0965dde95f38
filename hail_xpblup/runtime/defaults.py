"""Default values of the Python API and the command line. This module imports nothing, so `--help` stays fast."""

MIN_COVERAGE = 0.75

MIN_MAF, MIN_CALL_RATE = 0.01, 0.95

MAX_ITERATIONS = 100
FOLD_COUNT = 10
KEEP_SHARE = 0.95
EVALUATION_PC_COUNT = 10
