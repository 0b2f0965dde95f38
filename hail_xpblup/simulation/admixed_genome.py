"""A simulated genome at sequence density: an admixed target cohort, and GWAS panels and LD references.

The result is a directory of PLINK files, on which `realistic_study` draws any number of traits.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..formats import plink
from ..genotypes.packed.encoding import pack_calls
from . import ancestry

if TYPE_CHECKING:
    from tskit import TreeSequence

POPULATIONS = ("afr", "eur")
MAX_REGION_COUNT = 150
_MUTATION_RATE = 1.5e-8  # gives about 2,800 variants per Mb with a MAF of 1% in either population
_PANEL_MIN_MAF = 0.05
_REGION_SPACING = 5_000_000
_ADMIXTURE_GENERATIONS = 7
_EUROPEAN_FRACTION_SHAPE = (2.2, 7.8)  # a beta distribution with mean 0.22 and standard deviation 0.12


@dataclass(frozen=True)
class GenomeParameters:
    region_count: int = 30  # unlinked regions of 1 Mb; at most `MAX_REGION_COUNT`
    genealogy_count: int = 10
    panel_variant_count: int = 400  # per region
    target_count: int = 5_500
    afr_gwas_count: int = 1_500  # the samples whose LD shapes the GWAS
    eur_gwas_count: int = 3_000
    reference_sizes: tuple[int, ...] = (500, 3_000)  # each reference is the first samples of the largest
    seed: int = 1


def write_admixed_genome(directory: Path, parameters: GenomeParameters) -> None:
    """Simulate a genome, and write it to `directory`.

    The PLINK file sets are `target`, and for each population `{population}_gwas` and `{population}_{size}`, an
    LD reference. `variants.tsv` has each variant's region, frequencies and panel membership, and
    `european_fraction.npy` each target sample's global ancestry.
    """
    rng = np.random.default_rng(parameters.seed)
    european_fraction = rng.beta(*_EUROPEAN_FRACTION_SHAPE, parameters.target_count)
    regions = []
    packed_calls: dict[str, list[np.ndarray]] = {}
    sample_counts: dict[str, int] = {}
    for index, (region, groups) in enumerate(_simulate_regions(parameters, european_fraction, rng)):
        regions.append(region.assign(region=index))
        for name, dosages in groups.items():
            packed_calls.setdefault(name, []).append(pack_calls(dosages))
            sample_counts[name] = dosages.shape[1]

    variants = pd.concat(regions, ignore_index=True)
    variants["contig"] = 1 + variants["region"] * min(22, len(regions)) // len(regions)
    rank_in_contig = variants["region"] - variants.groupby("contig")["region"].transform("min")
    variants["position"] += _REGION_SPACING * (2 + rank_in_contig)
    variants = variants.assign(ref="A", alt="G", rsid="snp" + variants.index.astype(str))
    directory.mkdir(parents=True, exist_ok=True)
    for name, chunks in packed_calls.items():
        sample_ids = [f"{name}_{i}" for i in range(sample_counts[name])]
        plink.write_plink(directory / name, sample_ids, variants, chunks)
    variants.to_csv(directory / "variants.tsv", sep="\t", index=False)
    np.save(directory / "european_fraction.npy", european_fraction)
    (directory / "genome.json").write_text(json.dumps(asdict(parameters), indent=2))


def _simulate_regions(
    parameters: GenomeParameters, european_fraction: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[pd.DataFrame, dict[str, np.ndarray]]]:
    """Yield each region's variants, and the dosages (variants by samples) of each sample group."""
    reference_count = max(parameters.reference_sizes)
    gwas_counts = (parameters.afr_gwas_count, parameters.eur_gwas_count)
    # About 80% of the target's haplotypes have an African tract in a region, and 23% a European one.
    donor_counts = (round(0.85 * parameters.target_count), round(0.3 * parameters.target_count))
    sample_counts = [sum(counts) + reference_count for counts in zip(gwas_counts, donor_counts, strict=True)]
    split_count = min(parameters.genealogy_count, parameters.region_count)
    for region_indices in np.array_split(np.arange(parameters.region_count), split_count):
        genealogy = ancestry.simulate_genealogy(sample_counts[0], sample_counts[1], rng)
        for _ in region_indices:
            variants, haplotypes = _draw_haplotypes(genealogy, 2 * sample_counts[0], rng)
            variants["in_panel"] = _select_panel(variants, parameters.panel_variant_count, rng)
            groups, donors = {}, []
            for population, alleles, gwas_count in zip(POPULATIONS, haplotypes, gwas_counts, strict=True):
                gwas, reference, remaining = np.hsplit(alleles, 2 * np.cumsum([gwas_count, reference_count]))
                groups[f"{population}_gwas"] = _pair_haplotypes(gwas)
                for size in parameters.reference_sizes:
                    groups[f"{population}_{size}"] = _pair_haplotypes(reference[:, : 2 * size])
                donors.append(remaining)
            is_european = draw_local_ancestry(
                variants["position"].to_numpy(), np.repeat(european_fraction, 2), rng
            )
            groups["target"] = _pair_haplotypes(_copy_tracts(donors, is_european))
            yield variants, groups


def _draw_haplotypes(
    genealogy: "TreeSequence", african_count: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """Mutate `genealogy`, and return the variants common in either population and each population's haplotypes.

    The haplotypes (variants by haplotypes) are in random order. The first `african_count` nodes are African.
    """
    import tskit

    sample_sets = np.split(genealogy.samples(), [african_count])
    mutated = ancestry.add_mutations(genealogy, _MUTATION_RATE, rng)
    sites = np.flatnonzero(ancestry.find_common_sites(mutated, sample_sets).any(axis=1))
    positions, first_indices = np.unique(mutated.sites_position[sites].astype(int), return_index=True)
    order = np.concatenate([rng.permutation(nodes) for nodes in sample_sets]).astype(np.intp)
    alleles, variant = np.empty((len(positions), len(order)), np.int8), tskit.Variant(mutated)
    for row, site in zip(alleles, sites[first_indices], strict=True):
        variant.decode(site)
        row[:] = variant.genotypes.take(order)
    haplotypes = np.hsplit(alleles, [african_count])
    frequencies = {
        f"{population}_frequency": values.sum(axis=1, dtype=np.int32) / values.shape[1]
        for population, values in zip(POPULATIONS, haplotypes, strict=True)
    }
    return pd.DataFrame({"position": positions, **frequencies}), haplotypes


def _select_panel(variants: pd.DataFrame, variant_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of at most `variant_count` random variants that are common in both populations."""
    frequency = variants[[f"{population}_frequency" for population in POPULATIONS]].to_numpy()
    candidates = np.flatnonzero(np.minimum(frequency, 1 - frequency).min(axis=1) >= _PANEL_MIN_MAF)
    return np.isin(np.arange(len(variants)), rng.permutation(candidates)[:variant_count])


def draw_local_ancestry(
    positions: np.ndarray, european_fraction: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return whether each haplotype is European at each of the ascending `positions`: (variants, haplotypes).

    The ancestry is redrawn from `european_fraction` at each crossover since the admixture.
    """
    is_european = np.tile(rng.random(len(european_fraction)) < european_fraction, (len(positions), 1))
    crossover_rate = _ADMIXTURE_GENERATIONS * ancestry.RECOMBINATION_RATE * ancestry.REGION_LENGTH
    crossover_counts = rng.poisson(crossover_rate, len(european_fraction))
    for haplotype in np.flatnonzero(crossover_counts):
        crossovers = np.sort(rng.uniform(0, ancestry.REGION_LENGTH, crossover_counts[haplotype]))
        for start in np.searchsorted(positions, crossovers):
            is_european[start:, haplotype] = rng.random() < european_fraction[haplotype]
    return is_european


def _copy_tracts(donors: list[np.ndarray], is_european: np.ndarray) -> np.ndarray:
    """Return admixed haplotypes, each copied from its own African and European haplotype of `donors`."""
    african, european = (
        # If the donors are too few, which only happens in a tiny cohort, the first are used again.
        alleles.take(np.cumsum(is_needed), axis=1, mode="wrap")
        for alleles, is_needed in zip(
            donors, (~is_european.all(axis=0), is_european.any(axis=0)), strict=True
        )
    )
    return np.where(is_european, european, african)


def _pair_haplotypes(haplotypes: np.ndarray) -> np.ndarray:
    return haplotypes[:, ::2] + haplotypes[:, 1::2]
