"""From summary-statistics files on any file system to their parsed rows."""

from dataclasses import replace

from ...runtime.path_patterns import PathsInput
from ...variants.parsed_variants import ParsedVariants
from .. import declarations, file_sets, variant_table
from ..declarations import StudyMetadata
from .layouts import SSF
from .parser import apply_file_wide_rules, parse_sumstats
from .recognition import ColumnMapping, Columns, list_known_names, map_columns


def read_sumstats(
    path: PathsInput,
    reference_genome: variant_table.Genome = None,
    columns: Columns | None = None,
    population: str | None = None,
) -> ParsedVariants:
    """Read the files of one GWAS, with the globals `layout`, the detected format, and `file_name`."""
    columns, paths = columns or {}, file_sets.list_files(path, "summary statistics")
    parts, builds, layouts = {}, {}, []
    with variant_table.create_parsing_directory() as directory:
        for each in paths:
            with variant_table.open_for_import(each, "summary statistics", list_known_names(columns)) as file:
                mapping = map_columns(file, columns, population)
                declared = read_declarations(mapping, columns)
                builds[each] = variant_table.resolve_build(each, reference_genome, declared.build)
                parts[each] = parse_sumstats(mapping, declared, directory)
                layouts.append(mapping.layout.name)
        file_sets.check_repeated_variants(parts)
        rows = apply_file_wide_rules(file_sets.concatenate_rows(parts))
        global_fields = {
            "layout": ", ".join(dict.fromkeys(layouts)),
            "file_name": file_sets.get_first_path(path).rpartition("/")[2].partition("?")[0],
        }
        build = variant_table.select_common_build(builds)
        return variant_table.assign_genome(paths, rows, directory, build, global_fields)


def read_declarations(mapping: ColumnMapping, columns: Columns) -> StudyMetadata:
    """Return what the layout, the header or a metadata file states about the study."""
    file, layout = mapping.file, mapping.layout
    if mapping.vcf_study_index is not None:
        declared = declarations.parse_vcf_header(file.preamble, file.names[mapping.vcf_study_index])
    elif layout.name in SSF:
        declared = declarations.read_ssf_metadata(file.display_name)
    elif layout.name == "PGC daner":
        declared = declarations.parse_daner_header(file.names)
    elif columns.get("position") or columns.get("variant"):
        declared = StudyMetadata()  # a layout's build applies only to its own position columns
    else:
        declared = StudyMetadata(layout.build)
    # The caller's `n` may be an effective size, which a total must not be mixed with.
    return replace(declared, study_size=None) if "n" in columns else declared
