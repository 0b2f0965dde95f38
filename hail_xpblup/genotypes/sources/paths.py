"""Open genotypes by their path, or by a list or pattern of paths."""

import re
from itertools import groupby

from ...errors import InputError
from ...runtime import filesystem, hail_internals, path_patterns
from ...runtime.lazy_hail import hl
from ...variants import frames
from ...variants.reference_genome import (
    are_different_builds,
    get_genome,
    infer_build,
    is_human,
    map_contig_names,
    resolve_genome,
)
from .. import cohort_files
from . import ploidy, vcf
from .base import Genotypes
from .concatenated import ConcatenatedGenotypes
from .indexed.bgen_file import BgenFile, find_sample_paths
from .indexed.genotype_file import SampleFileReader
from .indexed.pgen_file import PgenFile
from .indexed.source import IndexedGenotypes
from .matrix_table import MatrixGenotypes
from .plink import open_plink
from .stored import StoredGenotypes
from .vds import VdsGenotypes

_FILE_FORMAT = re.compile(r"\.(bed|pgen|(?i:bgen|vcf))(?:(?<=(?i:vcf))\.(?i:b?gz))?$")
_PLINK_COMPANION = re.compile(r"\.(bim|fam|pvar|pvar\.zst|psam)$")
_DIRECTORY_MARKERS = ("variant_data", "entries", "cohort.json")  # of a VDS, a MatrixTable and a cohort
_MAX_MAPPED_BIM_BYTES = 2**28  # the variants of a larger file are not all held in memory
_HUMAN_LENGTH_TOLERANCE = 0.05  # GRCh37 and GRCh38 differ by up to 3%

# A source, the path that names it in messages, and the contigs that it is known to have.
_OpenedPart = tuple[Genotypes, str, set[str]]


def list_genotype_paths(paths: path_patterns.PathsInput) -> list[str]:
    """Return the files and directories that `paths` stands for, with the .bed or .pgen of each PLINK prefix."""
    expanded = path_patterns.expand_paths(paths, "genotypes", ("", ".bed", ".pgen"), _select_genotype_paths)
    return path_patterns.expand_paths(
        [_resolve_plink_prefix(path.rstrip("/")) for path in expanded], "genotypes"
    )


def is_read_by_hail(path: str) -> bool:
    """Return whether Spark's executors must be able to read `path`, an element of `list_genotype_paths`."""
    return _get_format(path) not in ("bed", "pgen", "bgen")


def _get_format(path: str) -> str:
    match = _FILE_FORMAT.search(path)
    return match[1].lower() if match else "directory"


def _resolve_plink_prefix(path: str) -> str:
    """Return the .bed or .pgen file of a PLINK prefix or of one of its other files; any other `path` as it is."""
    companion = _PLINK_COMPANION.search(path)
    prefix = path[: companion.start()] if companion else path
    extensions = [".pgen"] if companion and companion[1].startswith("p") else [".bed", ".pgen"]
    default = prefix + extensions[0] if companion else path
    return next((prefix + each for each in extensions if filesystem.path_exists(prefix + each)), default)


def _select_genotype_paths(matches: list[str]) -> list[str]:
    """Return the genotypes among the `matches` of a pattern, without indexes, logs and PLINK's text files."""
    paths = [
        path
        for path in matches
        if _FILE_FORMAT.search(path)
        or any(filesystem.path_exists(f"{path}/{name}") for name in _DIRECTORY_MARKERS)
    ]
    paths = paths or list(dict.fromkeys(map(_resolve_plink_prefix, filter(_PLINK_COMPANION.search, matches))))
    examples = list({_get_format(path): path for path in reversed(paths)}.values())
    if len(examples) > 1:
        raise InputError(
            f"The pattern matches genotypes in several formats, such as {examples[0]!r} and {examples[1]!r}. "
            "End it with the extension of one."
        )
    return paths


def open_paths(
    paths: list[str], reference_genome: str | hl.ReferenceGenome | None, sample_path: str | None
) -> Genotypes:
    """Open the result of `list_genotype_paths`. If `reference_genome` is None, infer the build if possible."""
    sample_paths = find_sample_paths([path for path in paths if _get_format(path) == "bgen"], sample_path)
    if sample_path and not sample_paths:
        raise InputError("sample_file applies only to BGEN files. Leave it out.")
    parts: list[_OpenedPart] = []
    for kind, group in groupby(paths, lambda path: _get_format(path) if is_read_by_hail(path) else "indexed"):
        if kind == "indexed":
            parts.append(_open_indexed_files(list(group), sample_paths))
        elif kind == "vcf":
            parts += _open_vcf_files(list(group))
        else:
            parts += [(_open_directory(path), path, set()) for path in group]
    sources, names = [source for source, _, _ in parts], [name for _, name, _ in parts]
    build = _choose_build(sources, names, reference_genome)
    for source in sources:
        source.build = build
    if len(paths) == 1:
        return sources[0]
    genotypes = sources[0]
    if len(sources) > 1 or not isinstance(genotypes, IndexedGenotypes):
        genotypes = ConcatenatedGenotypes.from_parts(sources, names, build)
    # Listing a VCF's contigs reads all of it, which its first records usually make needless.
    known_contigs = set().union(*(contigs for _, _, contigs in parts))
    has_human_contigs = is_human(build) if build else _has_human_lengths(genotypes)
    if not known_contigs or path_patterns.find_missing_chromosomes(known_contigs, is_human=has_human_contigs):
        path_patterns.warn_missing_chromosomes(
            genotypes.list_contigs(), "genotypes", is_human=has_human_contigs
        )
    return genotypes


def _has_human_lengths(genotypes: Genotypes) -> bool:
    """Return whether each autosome ends about where the human one does. A build is inferred only from all 22."""
    max_positions = genotypes.table.max_positions if isinstance(genotypes, IndexedGenotypes) else {}
    genome = get_genome("GRCh37")
    ratios = [
        max_positions[contig] / genome.lengths[name]
        for contig, name in map_contig_names(max_positions, genome).items()
        if name.isdecimal()
    ]
    return bool(ratios) and all(abs(ratio - 1) < _HUMAN_LENGTH_TOLERANCE for ratio in ratios)


def _choose_build(
    sources: list[Genotypes], paths: list[str], reference_genome: str | hl.ReferenceGenome | None
) -> hl.ReferenceGenome | None:
    """Return the build that the caller or `sources` state, or else the one that their positions imply."""
    build, origin = resolve_genome(reference_genome), None
    for source, path in zip(sources, paths, strict=True):
        if build and source.build and are_different_builds(build, source.build):
            hint = f"Lift it over, or {origin!r}." if origin else "Leave reference_genome out."
            raise InputError(f"{path!r} is on {source.build.name}, not {build.name}. {hint}")
        if source.build and not build:
            build, origin = source.build, path
    if build or reference_genome is not None or len(sources) > 1:
        return build
    if isinstance(sources[0], IndexedGenotypes):
        return infer_build(sources[0].table.max_positions)
    return (
        infer_build(frames.get_max_positions(sources[0].variants))
        if isinstance(sources[0], StoredGenotypes)
        else None
    )


def _open_indexed_files(paths: list[str], sample_paths: dict[str, str | None]) -> _OpenedPart:
    """Open PLINK files, and BGEN files with their `sample_paths`. One local .bed file is memory-mapped as it is."""
    if len(paths) == 1 and _get_format(paths[0]) == "bed":
        bim = filesystem.get_local_path(f"{paths[0][:-4]}.bim")
        if bim and (not bim.exists() or bim.stat().st_size <= _MAX_MAPPED_BIM_BYTES):
            return open_plink(paths[0][:-4]), paths[0], set()
    reader = SampleFileReader()
    files = [
        BgenFile(path, reader, sample_paths[path]) if path in sample_paths else PgenFile(path, reader)
        for path in paths
    ]
    genotypes = IndexedGenotypes.from_files(files)
    stated_builds = {file.path: vcf.infer_header_build(file.header_lines) for file in files}
    genotypes.build = vcf.get_common_build(stated_builds)
    return genotypes, paths[0], genotypes.list_contigs()


def _open_vcf_files(paths: list[str]) -> list[_OpenedPart]:
    """Open each run of files that have the same samples and fields as one MatrixTable."""
    headers = list(map(vcf.read_header, paths))
    build = vcf.get_common_build({header.path: vcf.infer_header_build(header.lines) for header in headers})
    parts: list[_OpenedPart] = []
    for _, group in groupby(headers, vcf.VcfHeader.get_signature):
        run = list(group)
        with hail_internals.translate_hail_errors(f"opening {run[0].path}"):
            genotypes = _open_matrix_table(vcf.import_vcf(run), run[0].path)
        genotypes.build = build
        parts.append((genotypes, run[0].path, {header.first_record.partition("\t")[0] for header in run}))
    return parts


def _open_directory(path: str) -> Genotypes:
    """Open the VDS, MatrixTable or cohort at `path`."""
    filesystem.require_path(path, "genotypes")
    if cohort_files.is_cohort(path):
        return cohort_files.read_cohort_directory(path)[0]
    with hail_internals.translate_hail_errors(f"opening {path}"):
        if filesystem.path_exists(f"{path}/variant_data"):
            return VdsGenotypes(hl.vds.read_vds(path))
        if filesystem.path_exists(f"{path}/entries"):
            return _open_matrix_table(hl.read_matrix_table(path), path)
    raise InputError(
        f"{path!r} is not a PLINK prefix, a MatrixTable, a VDS, or a .pgen, .bgen or .vcf(.gz) file. For a directory "
        "of files, give a pattern such as 'directory/chr*.pgen'."
    )


def _open_matrix_table(mt: hl.MatrixTable, path: str) -> MatrixGenotypes:
    """Return the genotypes of `mt`, preferring dosages, since an imputed call is a rounded dosage."""
    call = next((mt[name] for name in ("GT", "LGT") if name in mt.entry), None)
    dosage = next((mt[name] for name in ("DS", "dosage") if name in mt.entry), None)
    if dosage is None and "HDS" in mt.entry and isinstance(mt.HDS.dtype, hl.tarray):
        dosage = 2 * hl.mean(mt.HDS)  # Minimac writes one dosage for each haplotype
        if call is not None:
            dosage = hl.coalesce(dosage, 2 * call.n_alt_alleles() / call.ploidy)
        return MatrixGenotypes(dosage)
    if dosage is None and call is None:
        raise InputError(f"{path!r} has none of the entry fields GT, LGT, DS, HDS and dosage.")
    if dosage is None:
        return MatrixGenotypes(call)
    if "GT" not in mt.entry:
        return MatrixGenotypes(dosage)
    # PLINK 2 omits a dosage that equals the call.
    if isinstance(dosage.dtype, hl.tarray):
        allele_counts = mt.GT.one_hot_alleles(hl.max(hl.len(mt.alleles), 2))[1:].map(hl.float64)
        dosage = hl.coalesce(dosage.map(hl.float64), allele_counts)
    else:
        dosage = hl.coalesce(hl.float64(dosage), hl.float64(mt.GT.n_alt_alleles()))
    return MatrixGenotypes(dosage, ploidy.get_stated_ploidy(mt))
