"""The parsers of summary statistics and scoring files, called without a JVM."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

from hail_xpblup.formats.declarations import StudyMetadata
from hail_xpblup.formats.pgs_catalog import parser as scoring_parser
from hail_xpblup.formats.sumstats.parser import apply_file_wide_rules, parse_sumstats
from hail_xpblup.formats.sumstats.recognition import list_known_names, map_columns
from hail_xpblup.formats.text import open_delimited_file


def map_sumstats_columns(path, columns=None, population=None):
    return map_columns(
        open_delimited_file(path, list_known_names(columns or {}), display_name=str(path)),
        columns or {},
        population,
    )


def parse_sumstats_rows(path, **options):
    """Return the rows, with the fields of `import_sumstats`, and the counts of the dropped rows."""
    with tempfile.TemporaryDirectory() as directory:
        mapping = map_sumstats_columns(path, **options)
        parsed = apply_file_wide_rules(parse_sumstats(mapping, StudyMetadata(), Path(directory)))
        rows = [SimpleNamespace(**row) for row in parsed.frame.collect().iter_rows(named=True)]
    for row in rows:
        row.locus = SimpleNamespace(contig=row.contig, position=row.position)
        row.alleles = [row.other_allele, row.effect_allele]
    return rows, parsed.dropped_counts


def parse_scoring_rows(path):
    file = open_delimited_file(path, scoring_parser.KNOWN_NAMES)
    with tempfile.TemporaryDirectory() as directory:
        position_columns = scoring_parser.AUTHOR_POSITION_COLUMNS
        return scoring_parser.parse_scoring_file(
            file, position_columns, None, Path(directory)
        ).frame.collect()
