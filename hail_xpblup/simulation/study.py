"""The result of `simulate`, and its conversion to Tables, MatrixTables and files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from ..formats import plink
from ..genotypes.sources.stored import StoredGenotypes
from ..runtime import conversion, filesystem, output_kinds, scratch
from ..runtime.atomic_output import write_atomically
from ..runtime.lazy_hail import hl
from ..variants import frames
from .genome import REFERENCE_GENOME, SimulatedGenome
from .scenarios import Scenario

# The GWAS Catalog's names, which most tools recognise.
_SUMSTATS_HEADER = {
    "contig": "chromosome",
    "position": "base_pair_location",
    "alt": "effect_allele",
    "ref": "other_allele",
    "beta": "beta",
    "standard_error": "standard_error",
    "allele_frequency": "effect_allele_frequency",
    "neg_log10_p": "neg_log_10_p_value",
    "rsid": "rsid",
    "n": "n",
}


@dataclass(repr=False)
class Sample:
    """The genotypes and trait of one group of simulated samples.

    Attributes
    ----------
    x
        The genotypes, for any function that takes `x`.
    y, genetic_value : pandas.Series
        The trait and its genetic component, by sample ID.
    """

    x: StoredGenotypes
    y: pd.Series
    genetic_value: pd.Series

    def __repr__(self) -> str:
        return f"<Sample of {len(self.y):,} samples by {len(self.x.variants):,} variants>"

    def matrix_table(self) -> hl.MatrixTable:
        """Return a MatrixTable with `GT`, and the column fields `y` and `genetic_value`, valid until Python exits."""
        prefix = f"{scratch.create_path()}/sample"
        with filesystem.stage_output(prefix.rpartition("/")[0]) as directory:
            directory.mkdir()
            self._write_files(directory / "sample")
        mt = hl.import_plink(
            f"{prefix}.bed", f"{prefix}.bim", f"{prefix}.fam", reference_genome=REFERENCE_GENOME
        )
        ht = hl.import_table(
            f"{prefix}.tsv", types={"y": hl.tfloat64, "genetic_value": hl.tfloat64}, key="IID"
        )
        return mt.select_cols(**ht[mt.s]).select_rows("rsid")

    def _write_files(self, prefix: Path) -> None:
        """Write the genotypes as PLINK files and the trait as a TSV file, all named `prefix`."""
        rows = self.x.store.select_variants(self.x.variants.index.to_numpy()).to_local()
        plink.write_plink(prefix, self.y.index.tolist(), self.x.variants, rows.iterate_chunks())
        pd.concat([self.y, self.genetic_value], axis=1).to_csv(f"{prefix}.tsv", sep="\t", index_label="IID")


@dataclass(repr=False)
class Study:
    """A simulated trait in a target and an auxiliary population, with its auxiliary GWAS. `simulate` returns one.

    Attributes
    ----------
    training, test : Sample
        Samples of the target population. Each has the genotypes `x`, the Series `y` and `genetic_value`, and
        `matrix_table()`.
    reference, european_training : Sample or None
        The same for the auxiliary population, or None if the genome has no such samples.
    sumstats : Table
        The auxiliary GWAS, with the fields of `import_sumstats`.
    effects : Table
        The true `effect` and `auxiliary_effect` of each causal variant, per alternate allele.
    variants : pandas.DataFrame
        The true effects and the GWAS statistics of all variants, and whether each is genotyped (`typed`).
    genome, scenario, seed
        The `SimulatedGenome`, the trait's parameters and the random seed.
    """

    genome: SimulatedGenome
    scenario: Scenario
    seed: int
    variants: pd.DataFrame
    training: Sample
    test: Sample
    reference: Sample | None = None
    european_training: Sample | None = None

    def __repr__(self) -> str:
        return f"<Study of {self.scenario} with seed {self.seed}, on {self.genome}>"

    @cached_property
    def sumstats(self) -> hl.Table:
        """The auxiliary GWAS, with the fields of `import_sumstats`."""
        fields = [
            "beta",
            "standard_error",
            "z",
            "is_signed",
            "p_value",
            "neg_log10_p",
            "n",
            "allele_frequency",
        ]
        return _create_variant_table(self._select_gwas_variants().assign(is_signed=True), fields)

    @cached_property
    def effects(self) -> hl.Table:
        """The variants that are causal in either population. As a model, it scores the target's genetic value."""
        return _create_variant_table(
            self._select_causal_variants(), ["effect", "allele_frequency", "auxiliary_effect"]
        )

    def write(self, path: filesystem.PathLike, *, overwrite: bool = False) -> None:
        """Write a directory for the command line and other tools.

        Each sample group becomes PLINK files and a phenotype file, such as `training.bed` and `training.tsv`.
        The GWAS is `sumstats.tsv`, and the true effects are `effects.tsv`.
        """
        with (
            write_atomically(path, output_kinds.SIMULATED_STUDY, overwrite=overwrite) as temporary_path,
            filesystem.stage_output(temporary_path) as directory,
        ):
            directory.mkdir()
            for name, sample in vars(self).items():
                if isinstance(sample, Sample):
                    sample._write_files(directory / name)
            gwas = self._select_gwas_variants().astype({"position": int, "n": int})[list(_SUMSTATS_HEADER)]
            conversion.write_tsv(gwas.rename(columns=_SUMSTATS_HEADER), directory / "sumstats.tsv")
            conversion.write_tsv(
                self._select_causal_variants().astype({"position": int}), directory / "effects.tsv"
            )

    def _select_gwas_variants(self) -> pd.DataFrame:
        return self.variants[self.variants["typed"]].rename(
            columns={"auxiliary_frequency": "allele_frequency"}
        )

    def _select_causal_variants(self) -> pd.DataFrame:
        causal = self.variants.query("effect != 0 or auxiliary_effect != 0")
        causal = causal.rename(columns={"target_frequency": "allele_frequency"})
        return causal[[*frames.COLUMNS, "effect", "allele_frequency", "auxiliary_effect"]]


def _create_variant_table(variants: pd.DataFrame, fields: list[str]) -> hl.Table:
    """Return `rsid` and `fields` of `variants` as a Table keyed by locus and alleles."""
    ht = conversion.convert_to_hail(variants[[*frames.COLUMNS, *fields]].astype({"position": int}))
    ht = ht.key_by(locus=hl.locus(ht.contig, ht.position, REFERENCE_GENOME), alleles=[ht.ref, ht.alt])
    return ht.select("rsid", *fields)
