"""Importing VCF files of versions 4.0 to 4.5."""

import gzip
import io
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import InputError
from ...formats import declarations
from ...formats.text import truncation
from ...runtime import filesystem, scratch
from ...runtime.lazy_hail import hl
from ...variants import reference_genome
from . import ploidy
from .plink import check_file_ends
from .quality_fields import IMPUTATION_R2_FIELDS

_FIRST_READ_BYTES, _MAX_HEADER_BYTES = 2**16, 2**28
_HEADER_END = re.compile(rb"^[^#\r\n]", re.MULTILINE)
_USED_FORMAT_LINE = re.compile(r"##FORMAT=<ID=(GT|LGT|LAA|DS|HDS|FT),")
_LEADING_PHASE_MARK = (r"\t[/|](?=[\d.])", "\t")
# Hail parses both `.` and `./.` as a missing call without a ploidy.
_MISSING_HAPLOID_CALL = (r"\t\.:", f"\t{ploidy.MISSING_HAPLOID_ALLELE}:")


@dataclass
class VcfHeader:
    path: str
    compression: str  # as `truncation.detect_compression` returns it
    lines: list[str]
    first_record: str

    def get_signature(self) -> tuple:
        """Return what files must share for Hail to import them together."""
        fields = [
            line.partition(",Description")[0]
            for line in self.lines
            if line.startswith(("##FORMAT", "##INFO"))
        ]
        is_gzip_name = self.path.lower().endswith(".gz")
        return (
            self.lines[0],
            fields,
            self.lines[-1],
            self.compression,
            is_gzip_name,
            "\tGT" in self.first_record,
        )


def read_header(path: str) -> VcfHeader:
    """Return the header of the VCF at `path`, or raise InputError if the file is absent or truncated."""
    filesystem.require_path(path, "genotypes")
    compression = check_file_ends(path)
    return VcfHeader(path, compression, *_read_header(path, is_compressed=bool(compression)))


def infer_header_build(lines: Sequence[str]) -> str | None:
    """Return the build that has the contig lengths of a header. An assembly's name may date from before a liftover."""
    contig_lines = [re.sub(r"assembly=[^,>]*", "", line) for line in lines if line.startswith("##contig=")]
    return declarations.infer_vcf_build(contig_lines) if contig_lines else None


def get_common_build(build_names: dict[str, str | None]) -> hl.ReferenceGenome | None:
    """Return the one build among `build_names`, by path, or raise InputError if there are several."""
    paths = {name: path for path, name in build_names.items() if name}
    if len(paths) > 1:
        descriptions = " and ".join(f"{path!r} is on {name}" for name, path in paths.items())
        raise InputError(f"{descriptions}. Give files of one build.")
    return reference_genome.resolve_genome(next(iter(paths), None))


def import_vcf(headers: list[VcfHeader]) -> hl.MatrixTable:
    """Return the rows of VCF files that have one signature, unkeyed and so not sorted.

    If they have `GT` and `DS` and may have haploid calls, the entries also have `ploidy.PLOIDY_FIELD`.
    """
    first = headers[0]
    format_keys = {match[1] for line in first.lines if (match := _USED_FORMAT_LINE.match(line))}
    is_version_4_4_or_later = bool(re.match(r"##fileformat=VCFv4\.[4-9]", first.lines[0]))
    marks_ploidy = (
        not is_version_4_4_or_later  # Hail takes one substitution
        and format_keys >= {"GT", "DS"}
        and "\tGT" in first.first_record  # else the header declares a field that the records lack
        and any(map(_may_have_haploid_calls, headers))
    )
    options: dict[str, object] = {}
    if is_version_4_4_or_later:
        options.update(header_file=_write_version_4_2_header(first.lines), find_replace=_LEADING_PHASE_MARK)
    elif marks_ploidy:
        options.update(find_replace=_MISSING_HAPLOID_CALL)
    if first.path.lower().endswith(
        ".gz"
    ):  # bgzip and gzip share the suffix; only bgzip can be read in parallel
        options.update(force_bgz=first.compression == ".bgz", force=first.compression != ".bgz")
    mt = hl.import_vcf(
        [filesystem.escape_glob(header.path) for header in headers],
        reference_genome=None,
        array_elements_required=False,
        call_fields=["LGT"],
        **options,
    ).key_rows_by()
    if marks_ploidy:
        mt = ploidy.decode_missing_haploid_calls(mt)
    if "GT" not in format_keys and "LAA" in format_keys:
        mt = mt.annotate_entries(LA=hl.array([0]).extend(mt.LAA))
    return mt


def _may_have_haploid_calls(header: VcfHeader) -> bool:
    contigs = re.findall(r"(?m)^##contig=<(?:.*,)?ID=([^,>]+)", "\n".join(header.lines))
    return not contigs or any(map(ploidy.can_be_haploid, contigs))


def _read_header(path: str, *, is_compressed: bool) -> tuple[list[str], str]:
    """Return the header's lines and the start of the first record, without copying a remote file."""
    file_size, length = filesystem.get_file_size(path), _FIRST_READ_BYTES
    while length <= _MAX_HEADER_BYTES:
        content = filesystem.read_bytes(path, 0, min(length, file_size))
        content = _decompress_prefix(content, path) if is_compressed else content
        if (end := _HEADER_END.search(content)) or length >= file_size:
            header_length = end.start() if end else len(content)
            lines = content[:header_length].decode(errors="replace").strip().splitlines()
            if lines and lines[-1].startswith("#CHROM"):
                return lines, content[header_length:].partition(b"\n")[0].decode(errors="replace")
            break
        length *= 4
    raise InputError(
        f"{path!r} does not start with a complete VCF header, from ##fileformat to #CHROM. "
        "It may be truncated: download or copy it again."
    )


def _decompress_prefix(content: bytes, path: str) -> bytes:
    """Decompress the first bytes of a gzip file, up to the first record."""
    blocks: list[bytes] = []
    try:
        with gzip.open(io.BytesIO(content)) as file:
            while line := file.readline():
                blocks.append(line)
                if _HEADER_END.match(line):
                    break
    except EOFError:
        pass
    except (gzip.BadGzipFile, zlib.error):
        if not blocks:  # else `content` may end inside the header of a bgzip block
            raise truncation.make_decompression_error(path) from None
    return b"".join(blocks)


def _write_version_4_2_header(header: list[str]) -> str:
    """Return the path of a scratch header with only the fields that are used. Hail rejects version 4.4."""
    format_lines = [
        re.sub(r"Number=(P|L[ARG])\b", "Number=.", line) for line in header if _USED_FORMAT_LINE.match(line)
    ]
    info_starts = tuple(f"##INFO=<ID={name}," for name in IMPUTATION_R2_FIELDS)
    format_lines += [line for line in header if line.startswith(info_starts)]
    path = scratch.create_path(".vcf")
    with filesystem.stage_output(path) as local:
        local.write_text("\n".join(["##fileformat=VCFv4.2", *format_lines, header[-1], ""]), "utf-8")
    return path
