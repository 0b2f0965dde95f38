"""Hail's built-in reference genomes, read from its JAR file without starting or importing Hail."""

import functools
import importlib.util
import json
import mmap
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from ..runtime.lazy_hail import hl

NAMES = ("GRCh37", "GRCh38", "GRCm38", "CanFam3")
_LOCAL_HEADER_BYTES = 30  # in a ZIP file; the last four are the lengths of what precedes the deflated content
_MAX_MEMBER_BYTES = 1 << 20


class _Locus(NamedTuple):
    contig: str
    position: int


class _Interval(NamedTuple):
    start: _Locus
    end: _Locus


class BuiltinGenome(str):
    """The name of a built-in genome, which Hail accepts for one, with the attributes of an `hl.ReferenceGenome`.

    A method such as `add_liftover` is that of Hail's own object, and starts Hail.
    """

    def __init__(self, name: str) -> None:
        description = json.loads(_read_from_hail_jar(f"reference/{name.lower()}.json"))
        self.name = name
        self.lengths = {contig["name"]: contig["length"] for contig in description["contigs"]}
        self.contigs = list(self.lengths)
        self.x_contigs, self.y_contigs, self.mt_contigs = (
            description[key] for key in ("xContigs", "yContigs", "mtContigs")
        )
        self.par = [_Interval(_Locus(**par["start"]), _Locus(**par["end"])) for par in description["par"]]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(hl.get_reference(self.name), name)


@functools.cache
def read_builtin_genome(name: str) -> BuiltinGenome:
    """Return the genome `name`. Raise KeyError unless it is one of `NAMES`."""
    if name not in NAMES:
        raise KeyError(name)
    return BuiltinGenome(name)


def _read_from_hail_jar(member: str) -> bytes:
    """Return the content of `member`. `zipfile` would first take a tenth of a second to list the other 30,000."""
    specification = importlib.util.find_spec("hail")
    assert specification is not None and specification.origin is not None
    path = Path(specification.origin).parent / "backend" / "hail-all-spark.jar"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as jar:
        # The last mention is in the central directory, where the name follows the offset of the local header.
        (header,) = struct.unpack_from("<I", jar, jar.rfind(member.encode()) - 4)
        start = (
            header
            + _LOCAL_HEADER_BYTES
            + sum(struct.unpack_from("<HH", jar, header + _LOCAL_HEADER_BYTES - 4))
        )
        return zlib.decompressobj(wbits=-15).decompress(jar[start : start + _MAX_MEMBER_BYTES])
