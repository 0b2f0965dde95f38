"""Coalescent simulation of common variants in an African and a European population.

Regions are unlinked. A genealogy costs far more to simulate than its mutations, so one may be reused for several
regions: each gets new mutations and a new random assignment of haplotypes to samples. Samples are exchangeable
within a population, so each region has the exact coalescent distribution, and no two regions are in LD.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError

if TYPE_CHECKING:
    from msprime import Demography
    from tskit import TreeSequence

REGION_LENGTH = 1_000_000
MIN_MAF = 0.01  # in each population
RECOMBINATION_RATE = 1.2e-8
# Mutations are a Poisson process, so a low rate is equivalent to thinning the sites of the true rate, and
# cheaper. This rate per requested variant gives enough common variants in most regions.
_MUTATION_RATE_PER_VARIANT = 2.4e-11


@dataclass
class Region:
    positions: np.ndarray  # (variants,): ascending, from 0 to 1
    dosages: (
        np.ndarray
    )  # (variants, samples), int8: derived allele counts; African samples first, then European


def require_msprime() -> ModuleType:
    """Import and return the optional dependency msprime, or raise `InputError`."""
    try:
        import msprime
    except ImportError:
        raise InputError(
            "Simulating a genome needs msprime. Install the extra: pip install 'hail-xpblup[simulate]'."
        ) from None
    return msprime


def build_out_of_africa_model() -> "Demography":
    """Build the demographic model OutOfAfrica_3G09 (Gutenkunst et al. 2009), in generations of 25 years."""
    model = require_msprime().Demography()
    asian_split_time, out_of_africa_time, expansion_time = 848, 5_600, 8_800
    model.add_population(name="YRI", initial_size=12_300, initially_active=True)
    for name, founder_count, rate in (("CEU", 1_000, 0.004), ("CHB", 510, 0.0055)):
        model.add_population(
            name=name, initial_size=founder_count * np.exp(rate * asian_split_time), growth_rate=rate
        )
    model.add_population(name="OOA", initial_size=2_100)
    for pair, rate in ((("YRI", "CEU"), 3e-5), (("YRI", "CHB"), 1.9e-5), (("CEU", "CHB"), 9.6e-5)):
        model.set_symmetric_migration_rate(pair, rate)
    model.add_population_split(asian_split_time, derived=["CEU", "CHB"], ancestral="OOA")
    model.add_symmetric_migration_rate_change(asian_split_time, ["YRI", "OOA"], 25e-5)
    model.add_population_split(out_of_africa_time, derived=["OOA"], ancestral="YRI")
    model.add_population_parameters_change(expansion_time, population="YRI", initial_size=7_300)
    return model


def simulate_genealogy(african_count: int, european_count: int, rng: np.random.Generator) -> "TreeSequence":
    """Simulate the genealogy of one region in diploid samples, the African ones first."""
    return require_msprime().sim_ancestry(
        {"YRI": african_count, "CEU": european_count},
        demography=build_out_of_africa_model(),
        sequence_length=REGION_LENGTH,
        recombination_rate=RECOMBINATION_RATE,
        random_seed=rng.integers(1, 2**32),
        record_provenance=False,
    )


def add_mutations(genealogy: "TreeSequence", rate: float, rng: np.random.Generator) -> "TreeSequence":
    """Return `genealogy` with biallelic mutations at `rate` per base pair and generation."""
    msprime = require_msprime()
    return msprime.sim_mutations(
        genealogy,
        rate=rate,
        model=msprime.BinaryMutationModel(),
        discrete_genome=False,
        random_seed=rng.integers(1, 2**32),
        record_provenance=False,
    )


def find_common_sites(mutated: "TreeSequence", sample_sets: list[np.ndarray]) -> np.ndarray:
    """Return whether each site has a MAF of at least `MIN_MAF` in each sample set: (sites, sample sets)."""
    haplotype_counts = np.array([len(haplotypes) for haplotypes in sample_sets])
    # Heterozygosity is computed on the trees, so rare variants, which are the majority, are never decoded.
    diversity = mutated.diversity(sample_sets, windows="sites", span_normalise=False)
    return diversity * (haplotype_counts - 1) / haplotype_counts > 2 * MIN_MAF * (1 - MIN_MAF) - 1e-12


def simulate_regions(
    region_count: int,
    variants_per_region: int,
    african_count: int,
    european_count: int,
    genealogy_count: int,
    seed: int,
) -> Iterator[Region]:
    """Yield `region_count` unlinked regions, divided evenly among at most `genealogy_count` genealogies."""
    rng = np.random.default_rng(seed)
    sample_sets = np.split(
        np.arange(2 * (african_count + european_count), dtype=np.int32), [2 * african_count]
    )
    for region_indices in np.array_split(np.arange(region_count), min(genealogy_count, region_count)):
        genealogy = simulate_genealogy(african_count, european_count, rng)
        for _ in region_indices:
            yield _simulate_region(genealogy, sample_sets, variants_per_region, rng)


def _simulate_region(
    genealogy: "TreeSequence", sample_sets: list[np.ndarray], variant_count: int, rng: np.random.Generator
) -> Region:
    """Mutate `genealogy`, and pair haplotypes at random within each of `sample_sets` (node IDs by population)."""
    import tskit

    mutated, common_sites = _add_common_mutations(genealogy, sample_sets, variant_count, rng)
    sites = np.sort(rng.choice(common_sites, variant_count, replace=False))
    pairs = np.concatenate([rng.permutation(haplotypes) for haplotypes in sample_sets]).reshape(-1, 2)
    first_haplotypes, second_haplotypes = np.ascontiguousarray(pairs.T, np.intp)
    dosages, variant = np.empty((variant_count, len(pairs)), np.int8), tskit.Variant(mutated)
    for row, site in zip(dosages, sites, strict=True):
        variant.decode(site)
        alleles = variant.genotypes
        row[:] = alleles.take(first_haplotypes) + alleles.take(second_haplotypes)
    return Region(mutated.sites_position[sites] / REGION_LENGTH, dosages)


def _add_common_mutations(
    genealogy: "TreeSequence", sample_sets: list[np.ndarray], variant_count: int, rng: np.random.Generator
) -> tuple["TreeSequence", np.ndarray]:
    """Return the mutated genealogy and the IDs of at least `variant_count` sites common in both populations."""
    rate = _MUTATION_RATE_PER_VARIANT * variant_count
    while True:
        mutated = add_mutations(genealogy, rate, rng)
        rate *= 2
        if mutated.num_sites < variant_count:
            continue
        common_sites = np.flatnonzero(find_common_sites(mutated, sample_sets).all(axis=1))
        if len(common_sites) >= variant_count:
            return mutated, common_sites


def assign_genomic_positions(
    positions: np.ndarray, chromosome_lengths: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Space the regions evenly over the chromosomes, and return each variant's chromosome index and base pair.

    `positions` has shape (regions, variants), from 0 to 1. Regions are compressed if they do not all fit.
    """
    region_count, variant_count = positions.shape
    spacing = sum(chromosome_lengths) // region_count
    while sum(length // spacing for length in chromosome_lengths) < region_count:
        spacing = int(0.999 * spacing)
    region_starts = [
        (c, i * spacing) for c, length in enumerate(chromosome_lengths) for i in range(length // spacing)
    ]
    chromosome, start = np.array(region_starts[:region_count]).T
    # Adding each variant's rank separates variants that would round to the same base pair.
    offset = (positions * (min(spacing, REGION_LENGTH) - variant_count)).astype(int) + np.arange(
        variant_count
    )
    return np.repeat(chromosome, variant_count), (1 + start[:, None] + offset).ravel()
