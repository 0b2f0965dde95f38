"""Simulate genotypes region by region, and write them as the files of a `SimulatedGenome`."""

import json
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from ..formats import plink
from ..genotypes.packed.encoding import CHUNK_BYTES, pack_calls
from ..runtime import progress
from ..runtime.lazy_hail import hl
from . import ancestry
from .genome import GROUPS_BY_POPULATION, REFERENCE_GENOME


def write_genome(directory: Path, parameters: dict[str, int]) -> None:
    """Write PLINK files for each non-empty sample group, `frequencies.npy` and `genome.json` to `directory`."""
    group_sizes = {name: parameters[f"n_{name}"] for names in GROUPS_BY_POPULATION.values() for name in names}
    african_count, european_count = (
        sum(group_sizes[name] for name in names) for names in GROUPS_BY_POPULATION.values()
    )
    regions = ancestry.simulate_regions(
        parameters["n_regions"],
        parameters["variants_per_region"],
        african_count,
        european_count,
        parameters["n_genealogies"],
        parameters["seed"],
    )
    positions, frequencies = [], []
    with ExitStack() as stack:
        # The calls are buffered in temporary files, as the .bim files need the positions of all regions.
        call_files = {
            name: stack.enter_context(tempfile.TemporaryFile()) for name in group_sizes if group_sizes[name]
        }
        with progress.show_progress("Genotypes", parameters["n_regions"]) as advance:
            for region in regions:
                positions.append(region.positions)
                populations = np.hsplit(region.dosages, [african_count])
                frequencies.append(
                    [dosages.sum(axis=1, dtype=np.int32) / (2 * dosages.shape[1]) for dosages in populations]
                )
                group_dosages = np.hsplit(region.dosages, np.cumsum(list(group_sizes.values()))[:-1])
                for name, dosages in zip(group_sizes, group_dosages, strict=True):
                    if name in call_files:
                        call_files[name].write(pack_calls(dosages).tobytes())
                advance(1)

        variants = _build_variants(np.array(positions))
        for name, file in call_files.items():
            end = file.tell()
            file.seek(0)
            chunks = (np.frombuffer(file.read(CHUNK_BYTES), np.uint8) for _ in range(0, end, CHUNK_BYTES))
            plink.write_plink(
                directory / name, [f"{name}_{i}" for i in range(group_sizes[name])], variants, chunks
            )
    np.save(directory / "frequencies.npy", np.concatenate(frequencies, axis=1))
    (directory / "genome.json").write_text(
        json.dumps({**parameters, "msprime": version("msprime")}, indent=2)
    )


def _build_variants(positions: np.ndarray) -> pd.DataFrame:
    """Return the variants, with the regions of `positions`, (regions, variants), spread over the autosomes."""
    build = hl.get_reference(REFERENCE_GENOME)
    autosomes = build.contigs[:22]
    chromosome, position = ancestry.assign_genomic_positions(
        positions, [build.lengths[name] for name in autosomes]
    )
    ids = [f"snp{j}" for j in range(len(position))]
    return pd.DataFrame(
        {"contig": np.array(autosomes)[chromosome], "position": position, "ref": "A", "alt": "G", "rsid": ids}
    )
