"""How to recognise each kind of output, so that `write_atomically` replaces nothing else."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class FileKind:
    """A file whose text, after any gzip decompression, starts with a match of the regex `signature`."""

    name: str
    signature: str
    is_private: bool = False


@dataclass(frozen=True)
class DirectoryKind:
    """A directory that holds `marker_file`, and only files whose relative paths match `path_pattern`.

    `marker_file` starts with a match of `signature`. If `can_be_grouped`, a directory that holds nothing but
    directories of this kind is of this kind too.
    """

    name: str
    marker_file: str
    signature: str
    path_pattern: str
    is_private: bool = False
    can_be_grouped: bool = False

    def allows_path(self, relative_path: str) -> bool:
        """Hadoop's checksum file `.NAME.crc` is allowed wherever `NAME` is."""
        data_path = re.sub(r"(^|/)\.([^/]+)\.crc$", r"\1\2", relative_path)
        return re.fullmatch(self.path_pattern, data_path) is not None


OutputKind = FileKind | DirectoryKind

_PART = r"part-\d[\w-]*"
_HAIL_TABLE = (
    r"README\.txt|_SUCCESS|((globals|rows)/)?metadata\.json\.gz|references/[^/]+\.json\.gz"
    rf"|(globals|rows)/parts/{_PART}|index/{_PART}\.idx(/index|/metadata\.json\.gz)?"
)
_BLOCK_MATRIX = rf"metadata\.json|_SUCCESS|parts/({_PART}|_SUCCESS)"
_SIMULATED_GROUP = "(training|test|gwas_panel|reference|european_training)"

# In the PGS Catalog's own downloads, the first line continues with a link.
SCORING_FILE = FileKind("scoring file", r"###PGS CATALOG SCORING FILE\n#format_version=")
SCORES = FileKind(
    "score file",
    r's(\t"?(score|z_score|percentile|lower|upper|risk|call_rate)(\.[^\t\n]*)?)+\n',
    is_private=True,
)
REPORT = FileKind(
    "report",
    r'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    r"""<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline';""",
)
EVALUATION = FileKind(
    "evaluation result", r'\{\s+"trait": .*\s+"is_binary": .*\s+"prevalence": .*\s+"adjustment": '
)
COHORT = DirectoryKind(
    "cohort",
    marker_file="cohort.json",
    signature=r'\{"format_version": ',
    path_pattern=rf"(cohort|genome)\.json|variants\.tsv|genotypes/{_PART}|grms/[\w-]+/({_BLOCK_MATRIX})",
    is_private=True,
)
MODEL = DirectoryKind(
    "model directory",
    marker_file="fit.json",
    signature=r'(?s)\{.*"method": ',
    path_pattern=rf"fit\.json|effects\.tsv|ancestry\.parquet|report\.html|effects\.ht/({_HAIL_TABLE})",
    can_be_grouped=True,
)
EXPECTED_ACCURACY = DirectoryKind(
    "expected-accuracy result",
    marker_file="accuracy.json",
    signature=r'(?s)\{.*"ceiling": ',
    path_pattern=r"accuracy\.(tsv|json|html)",
)
SIMULATED_GENOME = DirectoryKind(
    "simulated genome",
    marker_file="genome.json",
    signature=r'\{\s+"n_regions": ',
    path_pattern=rf"genome\.json|frequencies\.npy|{_SIMULATED_GROUP}\.(bed|bim|fam)",
)
SIMULATED_STUDY = DirectoryKind(
    "simulated study",
    marker_file="training.tsv",
    signature=r"IID\ty\tgenetic_value\n",
    path_pattern=rf"(sumstats|effects)\.tsv|{_SIMULATED_GROUP}\.(bed|bim|fam|tsv)",
)
