"""Simulated genotypes, stored as PLINK files that any number of traits can use."""

import json
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError
from ..genotypes.sources.plink import open_plink
from ..genotypes.sources.stored import StoredGenotypes
from ..runtime import filesystem, progress
from ..variants import reference_genome

REFERENCE_GENOME = "GRCh37"
GROUPS_BY_POPULATION = {
    "target": ("training", "test"),
    "auxiliary": ("gwas_panel", "reference", "european_training"),
}


class SimulatedGenome:
    """The genotypes of every sample group of a simulated study. `simulate_genome` returns one.

    `SimulatedGenome(path)` opens one that was written earlier. Pass either it or its path to `simulate`.

    Attributes
    ----------
    path : str
        The directory of its PLINK files.
    parameters : dict
        The arguments of `simulate_genome`, and the version of msprime.
    groups : dict
        The genotypes, usable as `x`, of each non-empty group: "training", "test", "gwas_panel", "reference"
        and "european_training".
    variants : pandas.DataFrame
        `contig`, `position`, `ref`, `alt`, `rsid`, `region`, `target_frequency` and `auxiliary_frequency`.
    """

    def __init__(self, path: filesystem.PathLike) -> None:
        self.path = filesystem.qualify_path(path)
        if not filesystem.path_exists(f"{self.path}/genome.json"):
            raise InputError(f"{str(path)!r} is not a simulated genome. Make one there with simulate_genome.")
        with filesystem.stage_input(f"{self.path}/genome.json") as local_path:
            self.parameters: dict[str, Any] = json.loads(local_path.read_text())
        self.groups: dict[str, StoredGenotypes] = {}
        for name in (
            name for names in GROUPS_BY_POPULATION.values() for name in names if self.parameters[f"n_{name}"]
        ):
            self.groups[name] = open_plink(f"{self.path}/{name}")
            self.groups[name].build = reference_genome.get_genome(REFERENCE_GENOME)
        with filesystem.stage_input(f"{self.path}/frequencies.npy") as local_path:
            target, auxiliary = np.load(local_path)
        self.variants = self.groups["training"].variants.assign(
            region=np.arange(len(target)) // self.parameters["variants_per_region"],
            target_frequency=target,
            auxiliary_frequency=auxiliary,
        )

    def __repr__(self) -> str:
        sample_counts = progress.format_counts(
            {name: len(group.sample_index) for name, group in self.groups.items()}
        )
        return f"<SimulatedGenome of {len(self.variants):,} variants: {sample_counts}>"

    @cached_property
    def panel_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of each variant's dosage in the GWAS panel."""
        store = self.groups["gwas_panel"].store
        weights = np.full((store.layout.sample_count, 1), 1 / store.layout.sample_count)
        mean, mean_square = (
            store.multiply_transposed(np.tile(np.arange(3.0) ** power, (len(store), 1)), weights)[:, 0]
            for power in (1, 2)
        )
        # In a small panel a variant may be monomorphic. Its z-score is then 0 for any nonzero divisor.
        return mean, np.sqrt(np.where(mean_square - mean**2 > 1e-9, mean_square - mean**2, 1))
