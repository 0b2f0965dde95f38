"""From scoring files on any file system to their parsed rows."""

from collections.abc import Mapping

from ...errors import InputError
from ...runtime.path_patterns import PathsInput
from ...variants import reference_genome as genomes
from ...variants.parsed_variants import ParsedVariants
from .. import file_sets, variant_table
from ..text import DelimitedFile
from . import parser, writer


def read_scoring_file(
    path: PathsInput, reference_genome: variant_table.Genome = None, weight_type: str | None = None
) -> ParsedVariants:
    """Read one score from PGS Catalog scoring files, with the globals `name` and `trait` of the first."""
    paths = file_sets.list_files(path, "scoring file")
    parts, builds, headers = {}, {}, []
    with variant_table.create_parsing_directory() as directory:
        for each in paths:
            with variant_table.open_for_import(each, "scoring file", parser.KNOWN_NAMES) as file:
                headers.append(parser.parse_metadata(file))
                position_columns, declared_build = _select_position_columns(
                    file, headers[-1], reference_genome
                )
                builds[each] = variant_table.resolve_build(each, reference_genome, declared_build)
                parts[each] = parser.parse_scoring_file(file, position_columns, weight_type, directory)
        # Two different scores need not share a variant, and their sum would look like a valid score.
        if overlapping := list(file_sets.list_shared_contigs(parts)):
            raise InputError(
                f"The scoring files {overlapping[0]!r} and {overlapping[1]!r} are not on separate chromosomes. "
                "Several files must be the chromosomes of one score: give different scores separately."
            )
        default_name = writer.get_default_name(file_sets.get_first_path(path))
        global_fields = {
            "name": headers[0].get("pgsname") or headers[0].get("pgsid") or default_name,
            "trait": headers[0].get("traitreported"),
        }
        rows, build = file_sets.concatenate_rows(parts), variant_table.select_common_build(builds)
        return variant_table.assign_genome(
            paths, rows, directory, build, global_fields, keep_unidentified=True
        )


def _select_position_columns(
    file: DelimitedFile, metadata: Mapping[str, str], reference_genome: variant_table.Genome
) -> tuple[tuple[str, ...], str | None]:
    """Return the harmonised columns and their build, unless only the authors' are on `reference_genome`."""
    candidates = [
        (columns, metadata.get(build_key))
        for columns, build_key in [
            (parser.HARMONISED_POSITION_COLUMNS, "hmposbuild"),
            (parser.AUTHOR_POSITION_COLUMNS, "genomebuild"),
        ]
        if len(parser.find_columns(file, columns)) == len(columns)
    ]
    genome = genomes.resolve_genome(reference_genome)
    on_genome = [
        each for each in candidates if genomes.are_same_build(variant_table.find_build(each[1]), genome)
    ]
    return next(iter(on_genome + candidates), ((), None))
