"""A reference genome as a file in Hail's JSON format.

`ReferenceGenome.write` and `read` go through streams that print a traceback when they are finalized.
"""

import json
from pathlib import Path

from ..runtime.lazy_hail import hl
from ..variants.reference_genome import describe_genome


def write_reference_genome(genome: hl.ReferenceGenome, path: Path) -> None:
    """Write `genome` to the local file `path`."""
    path.write_text(json.dumps(describe_genome(genome)))


def read_reference_genome(path: Path) -> hl.ReferenceGenome:
    """Read a reference genome from the local file `path`, and register it with Hail."""
    description = json.loads(path.read_text())
    lengths = {contig["name"]: contig["length"] for contig in description["contigs"]}
    intervals = [(par["start"], par["end"]) for par in description["par"]]
    return hl.ReferenceGenome(
        description["name"],
        list(lengths),
        lengths,
        x_contigs=description["xContigs"],
        y_contigs=description["yContigs"],
        mt_contigs=description["mtContigs"],
        par=[(start["contig"], start["position"], end["position"]) for start, end in intervals],
    )
