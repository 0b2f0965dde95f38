"""A seeded cohort with imputed dosages on 22 autosomes and X, and a writer for each format of biobank files."""

import re
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib
from bgen import BgenWriter

from hail_xpblup.genotypes.packed import encoding
from hail_xpblup.genotypes.sources.base import ScoreTerms

CONTIGS = [*map(str, range(1, 23)), "X"]


@dataclass
class ImputedCohort:
    variants: pd.DataFrame  # contig, position, rsid, ref, alt, r2
    haplotypes: np.ndarray  # variants by samples by 2; a male's X is in both
    samples: pd.DataFrame  # is_female, has_x and y, by ID

    @property
    def dosages(self):
        """Variants by samples, NaN where missing or not genotyped."""
        is_absent = np.outer(self.variants.contig == "X", ~self.samples.has_x)
        return np.where(is_absent, np.nan, self.haplotypes.sum(axis=2))

    def select(self, variants=slice(None), samples=slice(None)):
        haplotypes = self.haplotypes[variants][:, samples]
        return ImputedCohort(self.variants.iloc[variants], haplotypes, self.samples.iloc[samples])

    def round_to_calls(self):
        return replace(self, haplotypes=self.haplotypes.round())

    def write_chromosomes(self, directory, extension, **options):
        """Write a file for each chromosome, and return their pattern. X has fewer samples, in reverse order."""
        for contig in self.variants.contig.unique():
            samples = np.flatnonzero(self.samples.has_x)[::-1] if contig == "X" else slice(None)
            part = self.select(np.flatnonzero(self.variants.contig == contig), samples)
            getattr(part, f"write_{extension}")(directory / f"chr{contig}", **options)
        return f"{directory}/chr{{chrom}}.{extension}"

    def _list_sites(self, has_r2):
        return [
            f"{v.contig}\t{v.position}\t{v.rsid}\t{v.ref}\t{v.alt}\t.\tPASS\t{f'AR2=0;R2={v.r2}' if has_r2 else '.'}"
            for v in self.variants.itertuples()
        ]

    def _get_ploidies(self, contig):
        return np.where((contig == "X") & ~self.samples.is_female, 1, 2).astype(np.uint8)

    def write_pgen(self, prefix, has_r2=False):
        sexes = (f"{name}\t{1 + is_female}\n" for name, is_female in self.samples.is_female.items())
        Path(f"{prefix}.psam").write_text("#IID\tSEX\n" + "".join(sexes))
        lines = ["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO", *self._list_sites(has_r2), ""]
        Path(f"{prefix}.pvar").write_text("\n".join(lines))
        dosages = np.ascontiguousarray(np.nan_to_num(self.dosages, nan=-9))
        has_dosages = bool((dosages % 1).any())
        with pgenlib.PgenWriter(
            f"{prefix}.pgen".encode(), len(self.samples), len(dosages), False, dosage_present=has_dosages
        ) as writer:
            if has_dosages:
                writer.append_dosages_batch(dosages)
            else:
                writer.append_biallelic_batch(dosages.astype(np.int8))
        return f"{prefix}.pgen"

    def write_bgen(self, prefix, phased=True, bit_depth=16, compression="zstd"):
        ids = self.samples.index.tolist()
        with BgenWriter(f"{prefix}.bgen", len(ids), ids, compression) as writer:
            for v, haplotypes in zip(self.variants.itertuples(), self.haplotypes, strict=True):
                (a, b), ploidies = haplotypes.T, self._get_ploidies(v.contig)
                unphased = [(1 - a) * (1 - b), a * (1 - b) + b * (1 - a), a * b]
                probabilities = np.column_stack([1 - a, a, 1 - b, b] if phased else unphased)
                probabilities[ploidies == 1] = np.nan
                probabilities[ploidies == 1, :2] = np.column_stack([1 - a, a])[ploidies == 1]
                writer.add_variant(
                    "",
                    v.rsid,
                    v.contig,
                    v.position,
                    [v.ref, v.alt],
                    probabilities,
                    ploidies,
                    phased,
                    bit_depth,
                )
        return f"{prefix}.bgen"

    def write_vcf(self, prefix, has_r2=False):
        """As PLINK 2 does, write an uncertain call as missing. As bcftools does, write that `./.` for a male too."""

        def format_entry(haplotypes):
            is_certain = np.all(np.abs(haplotypes - 0.5) > 0.4)
            call = "|".join(f"{dosage:.0f}" for dosage in haplotypes) if is_certain else "./."
            return f"{call}:" + re.sub("nan", ".", f"{haplotypes.sum():.4f}")

        lines = [
            "##fileformat=VCFv4.2",
            *(f'##INFO=<ID={name},Number=1,Type=Float,Description="">' for name in ("AR2", "R2") if has_r2),
            '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
            '##FORMAT=<ID=DS,Number=1,Type=Float,Description="">',
            "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *self.samples.index]),
        ]
        rows = zip(self._list_sites(has_r2), self.variants.contig, self.haplotypes, self.dosages, strict=True)
        for site, contig, haplotypes, dosages in rows:
            haplotypes = np.where(np.isnan(dosages)[:, None], np.nan, haplotypes)
            entries = (each[:n] for each, n in zip(haplotypes, self._get_ploidies(contig), strict=True))
            lines.append("\t".join([site, "GT:DS", *map(format_entry, entries)]))
        Path(f"{prefix}.vcf").write_text("\n".join([*lines, ""]))
        return f"{prefix}.vcf"


def simulate_cohort(sample_count=121, variants_per_contig=12, seed=0):
    """Every sixth variant is poorly imputed, 1% of the calls are missing, and a tenth of the samples lack X."""
    rng = np.random.default_rng(seed)
    count = len(CONTIGS) * variants_per_contig
    alleles = rng.choice(["AG", "CT", "GT", "CA"], count)
    variants = pd.DataFrame(
        {
            "contig": np.repeat(CONTIGS, variants_per_contig),
            "position": 5_000_000 + 1000 * np.arange(count),
            "rsid": [f"rs{index}" for index in range(count)],
            "ref": [pair[0] for pair in alleles],
            "alt": [pair[1] for pair in alleles],
            "r2": np.where(np.arange(count) % 6 == 5, 0.05, 0.9),
        }
    )
    frequencies = rng.uniform(0.2, 0.8, (count, 1, 1))
    true_alleles = rng.random((count, sample_count, 2)) < frequencies
    weights = np.sqrt(variants.r2.to_numpy())[:, None, None] * rng.uniform(0.85, 1.05, true_alleles.shape)
    haplotypes = (weights * true_alleles + (1 - weights) * frequencies).round(3)
    haplotypes[rng.random((count, sample_count)) < 0.01] = np.nan
    is_female = rng.random(sample_count) < 0.5
    is_haploid = np.outer(variants.contig == "X", ~is_female)
    haplotypes[is_haploid, 1] = haplotypes[is_haploid, 0]
    genetic_values = rng.standard_normal(count) @ true_alleles.sum(axis=2)
    samples = pd.DataFrame(
        {
            "is_female": is_female,
            "has_x": np.arange(sample_count) % 10 != 3,
            "y": genetic_values / genetic_values.std() + 0.7 * rng.standard_normal(sample_count),
        },
        [f"s{index:04}" for index in range(sample_count)],
    )
    return ImputedCohort(variants, haplotypes, samples)


def read_dosages(genotypes, positions=None):
    """Return the variants at `positions`, and their dosages through the scoring pass, with a model for each."""
    positions = np.arange(5_000_000, 5_300_000, 1000) if positions is None else positions
    sites = pd.DataFrame(product(genotypes.list_contigs(), positions), columns=["contig", "position"])
    _, variants = genotypes.select_sites(sites.assign(rsid=None), comparable=False)
    identity = np.eye(len(variants))
    sums = genotypes.compute_sums(variants, ScoreTerms(0 * identity, identity, 0 * identity), identity, None)
    return variants, np.where(sums.missing_fraction > 0, np.nan, sums.called).T


def decode_cohort(prepared):
    store = prepared.get_store()
    values = np.tile([1.0, 2.0, 3.0], (len(store), 1))
    decoded = encoding.decode_genotypes(np.concatenate(list(store.iterate_chunks())), store.layout, values)
    return np.where(decoded > 0, decoded - 1, np.nan)
