"""Reference genomes, contig name normalization and build inference."""

import functools
import os
from collections.abc import Collection, Mapping

from ..errors import InputError
from ..runtime import filesystem
from ..runtime.lazy_hail import hl, is_hail_running
from . import builtin_genomes

HUMAN_BUILDS = ("GRCh37", "GRCh38")
_BUILD_NAMES = {"grch37": "GRCh37", "hg19": "GRCh37", "b37": "GRCh37", "grch38": "GRCh38", "hg38": "GRCh38"}
# PLINK's codes. They apply to humans only: 23 is an autosome in cattle.
_HUMAN_CONTIGS = {"23": "X", "24": "Y", "25": "X", "26": "MT"}
_CONTIG_ALIASES = {"XY": "X", "PAR1": "X", "PAR2": "X", "M": "MT"}


def get_genome(name: str) -> hl.ReferenceGenome:
    """Return `hl.get_reference(name)` or, until Hail is running, its description. Raise KeyError if unknown."""
    return hl.get_reference(name) if is_hail_running() else builtin_genomes.read_builtin_genome(name)


def resolve_genome(genome: "str | hl.ReferenceGenome | None") -> hl.ReferenceGenome | None:
    """Return the genome that a `reference_genome` argument names; None for "none"."""
    if not isinstance(genome, str):
        return genome
    if genome.lower() == "none":
        return None
    try:
        return get_genome(_BUILD_NAMES.get(genome.lower(), genome))
    except KeyError:
        raise InputError(
            f"Unknown reference genome {genome!r}. Use GRCh37, GRCh38, none, or an hl.ReferenceGenome."
        ) from None


def describe_genome(genome: hl.ReferenceGenome) -> dict[str, object]:
    """Return `genome` in Hail's JSON format."""

    def describe_locus(locus: hl.Locus) -> dict[str, str | int]:
        return {"contig": locus.contig, "position": locus.position}

    return {
        "name": genome.name,
        "contigs": [{"name": name, "length": genome.lengths[name]} for name in genome.contigs],
        "xContigs": genome.x_contigs,
        "yContigs": genome.y_contigs,
        "mtContigs": genome.mt_contigs,
        "par": [{"start": describe_locus(par.start), "end": describe_locus(par.end)} for par in genome.par],
    }


def get_locus_genome(locus: hl.Expression) -> hl.ReferenceGenome | None:
    """Return the genome of a locus expression; None for a struct of contig and position."""
    return getattr(locus.dtype, "reference_genome", None)


def is_human(*genomes: hl.ReferenceGenome | None) -> bool:
    return any(genome is not None and genome.name in HUMAN_BUILDS for genome in genomes)


def uses_human_codes(builds: Collection[hl.ReferenceGenome | None], *contig_lists: Collection[str]) -> bool:
    """Return whether the contigs 23 to 26 of `contig_lists` are PLINK's codes for the human X, Y, XY and MT.

    If no build is stated, they are where one list has the number and another the name, unless a list has both
    or has a higher number, as cattle, sheep, dogs and horses do.
    """
    if any(builds):
        return is_human(*builds)
    name_sets = [{contig.upper().removeprefix("CHR") for contig in contigs} for contigs in contig_lists]
    names = set().union(*name_sets)
    pairs = [{"23", "X"}, {"24", "Y"}, {"26", "MT"}, {"26", "M"}]
    return (
        any(pair <= names for pair in [*pairs, {"25", "X"}])
        and not any(pair <= name_set for pair in pairs for name_set in name_sets)
        and not any(name.isdecimal() and int(name) > 26 for name in names)
    )


def are_same_build(first: hl.ReferenceGenome | None, second: hl.ReferenceGenome | None) -> bool:
    """Return whether both builds are stated and equal."""
    return first is not None and second is not None and first.name == second.name


def are_different_builds(first: hl.ReferenceGenome | None, second: hl.ReferenceGenome | None) -> bool:
    """Return whether both builds are stated and differ."""
    return first is not None and second is not None and first.name != second.name


def normalize_contig(contig: str, *, human: bool) -> str:
    """Return the canonical name of `contig`: "1" for "chr01" and, if `human`, "X" for "23"."""
    name = contig.upper().removeprefix("CHR")
    name = str(int(name)) if name.isdecimal() else name
    name = _CONTIG_ALIASES.get(name, name)
    return _HUMAN_CONTIGS.get(name, name) if human else name


def map_contig_names(contigs: Collection[str], genome: hl.ReferenceGenome) -> dict[str, str]:
    """Map each of `contigs` that `genome` has to its name in `genome`."""
    human = is_human(genome)
    genome_names = _index_contigs(tuple(genome.contigs), human)
    names = {contig: genome_names.get(normalize_contig(contig, human=human)) for contig in contigs}
    return {contig: name for contig, name in names.items() if name is not None}


@functools.lru_cache(maxsize=8)
def _index_contigs(contigs: tuple[str, ...], human: bool) -> dict[str, str]:
    """Map the canonical name of each of `contigs`, of which GRCh38 has thousands, to its own."""
    return {normalize_contig(name, human=human): name for name in contigs}


def are_positions_valid(max_positions: Mapping[str, int], genome: hl.ReferenceGenome) -> bool:
    """Return whether all positions are within their contigs. MT is ignored, as its versions differ in length."""
    names = map_contig_names(max_positions, genome)
    nuclear = {contig: name for contig, name in names.items() if name not in genome.mt_contigs}
    return all(max_positions[contig] <= genome.lengths[name] for contig, name in nuclear.items())


def infer_build(max_positions: Mapping[str, int]) -> hl.ReferenceGenome | None:
    """Infer the human build from the maximum position on each contig; None if that is inconclusive.

    Some chromosomes are longer in GRCh37 and others in GRCh38, so data that extend to the ends of all 22
    autosomes are valid on one build only. With less coverage the build stays unknown.
    """
    candidates = [
        genome for genome in map(get_genome, HUMAN_BUILDS) if are_positions_valid(max_positions, genome)
    ]
    if len(candidates) != 1:
        return None
    genome = candidates[0]
    covered_contigs = {
        name
        for contig, name in map_contig_names(max_positions, genome).items()
        if max_positions[contig] > 0.97 * genome.lengths[name]
    }
    return genome if covered_contigs.issuperset(genome.contigs[:22]) else None


def register_chain_file(source: hl.ReferenceGenome, target: hl.ReferenceGenome, chain_file: str) -> None:
    """Register `chain_file`, replacing any earlier one: Hail holds one for each pair of builds."""
    from py4j.protocol import Py4JJavaError

    filesystem.require_path(chain_file, "chain file")
    if source.has_liftover(target):
        source.remove_liftover(target)
    try:
        source.add_liftover(os.fspath(chain_file), target)
    except (hl.utils.FatalError, Py4JJavaError):  # the type depends on which library last patched Py4J
        source.remove_liftover(target)  # Hail has already registered it in Python
        raise InputError(
            f"{chain_file} is not a chain file from {source.name} to {target.name}. Check its direction."
        ) from None
