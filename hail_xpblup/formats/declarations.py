"""Metadata that a file declares outside its rows: the build, the coordinate origin and the sample size."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import yaml

from ..errors import InputError
from ..runtime import filesystem
from ..variants import reference_genome as genomes
from .text import normalize_name


@dataclass(frozen=True)
class StudyMetadata:
    build: str | None = None
    study_size: float | None = None
    first_position: int = 1


def parse_vcf_header(header: Sequence[str], study: str) -> StudyMetadata:
    """Return the metadata of `study`: from ##SAMPLE in GWAS-VCF 1.0, and from ##trait in later versions."""
    lines = [*_parse_structured_lines(header, "SAMPLE"), *_parse_structured_lines(header, "trait")]
    study_fields = next((line for line in lines if line.get("ID") == study), {})
    # Without controls, the cases are no total. Without cases, the trait is continuous and all are "controls".
    parts = [study_fields.get("TotalControls"), study_fields.get("TotalCases", 0)]
    return StudyMetadata(
        infer_vcf_build(header), _sum_counts([study_fields.get("TotalSamples")]) or _sum_counts(parts)
    )


def infer_vcf_build(header: Sequence[str]) -> str | None:
    """Return the human build that has the header's contig lengths, or else the assembly that it names."""
    contigs = _parse_structured_lines(header, "contig")
    lengths = {c["ID"]: int(c["length"]) for c in contigs if "ID" in c and c.get("length", "").isdecimal()}
    for genome in map(genomes.get_genome, genomes.HUMAN_BUILDS):
        names = genomes.map_contig_names(lengths, genome).items()
        length_matches = [
            lengths[c] == genome.lengths[name] for c, name in names if name in genome.contigs[:23]
        ]
        if length_matches and all(length_matches):
            return genome.name
    assembly = contigs[0].get("assembly", "") if contigs else ""
    build_match = re.search(r"GRC[hm]\d+|hg\d+|b37|NCBI\d+", assembly, re.IGNORECASE)
    return build_match[0] if build_match else None


def _parse_structured_lines(header: Sequence[str], line_key: str) -> list[dict[str, str]]:
    """Return the keys and values of each line ##`line_key`=<...>."""
    lines = (line.partition("<")[2] for line in header if line.startswith(f"##{line_key}=<"))
    pairs = (re.findall(r'(\w+)=("[^"]*"|[^,>]*)', line) for line in lines)
    return [{key: value.strip('"') for key, value in line} for line in pairs]


def parse_daner_header(names: Sequence[str]) -> StudyMetadata:
    """Return the sample size in the column names: FRQ_A_400 and FRQ_U_600 mean 400 cases and 600 controls."""
    counts = [match[1] for name in names if (match := re.fullmatch(r"(?i)FRQ_[AU]_(\d+)", name))]
    return StudyMetadata(study_size=_sum_counts(counts) if len(counts) == 2 else None)


def read_ssf_metadata(path: str) -> StudyMetadata:
    """Read the GWAS-SSF -meta.yaml file of `path`, whose name may have a .gz extension that `path` lacks."""
    stem = re.sub(r"\.b?gz$", "", path)
    name = next(
        filter(filesystem.path_exists, (f"{each}-meta.yaml" for each in (path, stem, f"{stem}.gz"))), None
    )
    if name is None:
        return StudyMetadata()
    with filesystem.stage_input(name) as local:
        return parse_ssf_metadata(local.read_bytes(), name)


def parse_ssf_metadata(content: bytes, path: str) -> StudyMetadata:
    """Parse the `content` of a GWAS-SSF -meta.yaml file. `path` is for error messages."""
    try:
        # This loader makes only text, lists and dicts, so no odd date elsewhere in the file can fail.
        metadata = _normalize_keys(yaml.load(content, yaml.BaseLoader))
    except yaml.YAMLError:
        raise InputError(f"{path!r} is not valid YAML. Download it again, or remove it.") from None
    build, samples = metadata.get("genomeassembly"), metadata.get("samples")
    sizes = (
        [_normalize_keys(sample).get("samplesize") for sample in samples] if isinstance(samples, list) else []
    )
    return StudyMetadata(
        build if isinstance(build, str) and build not in ("", "~", "null", "NR", "NA", "unknown") else None,
        _sum_counts(sizes),
        0 if metadata.get("coordinatesystem") == "0-based" else 1,
    )


def _normalize_keys(value: object) -> dict[str, object]:
    """Return a mapping with normalized keys, since early files spell `genome_assembly` as `genomeAssembly`."""
    return {normalize_name(key): item for key, item in value.items()} if isinstance(value, Mapping) else {}


def _sum_counts(counts: Iterable[object]) -> float | None:
    """Return the sum of `counts`; None if it is 0 or any is not a non-negative integer."""
    texts = [str(count) for count in counts]
    are_valid = all(re.fullmatch(r"[0-9]{1,12}(\.0*)?", text) for text in texts)
    return (sum(map(float, texts)) or None) if are_valid else None
