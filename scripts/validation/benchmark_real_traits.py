"""Measure the test accuracy of XP-Bayes on real traits: soybean field trials, and human exon inclusion."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from accuracy_report import format_markdown, format_numbers
from scipy import stats
from simulated_studies import align_effects
from sklearn.linear_model import ElasticNetCV

from hail_xpblup.fitting import pipeline
from hail_xpblup.fitting.options import FitOptions, SamplerOptions
from hail_xpblup.formats import plink
from hail_xpblup.formats.sumstats.importer import read_sumstats
from hail_xpblup.genotypes.packed.encoding import pack_calls
from hail_xpblup.genotypes.sources.plink import open_plink

SOYBEAN_TRAINING_COUNT = 250
CIS_WINDOW = 100_000
MIN_CIS_Z = 4.42  # p < 1e-5

app = typer.Typer(help=__doc__)
DataDirectory = Annotated[Path, typer.Argument(help="genotypes.bed, phenotypes.tsv and populations.tsv.")]


class DataSet:
    """Genotypes, phenotypes and populations, all in the order of the .fam file."""

    def __init__(self, directory: Path) -> None:
        genotypes = open_plink(str(directory / "genotypes"))
        self.variants, ids = genotypes.variants, list(genotypes.sample_index.ids)
        self.phenotypes, self.samples = (
            pd.read_csv(directory / f"{name}.tsv", sep="\t", index_col="IID").loc[ids]
            for name in ("phenotypes", "populations")
        )
        # A missing call decodes to 0, so the other dosages are shifted by 1.
        levels = np.tile(np.arange(1, 4, dtype=np.float32), (len(self.variants), 1))
        self.calls = genotypes.store.to_local().decode_rows(levels, slice(None)).astype(np.int8) - 1

    def get_dosages(self, is_selected: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the dosages (samples, variants) of the selected samples, with their mean for a missing call."""
        calls = np.ma.masked_less(self.calls[rows][:, is_selected].T, 0).astype(float)
        return calls.filled(calls.mean(axis=0).filled(0))

    def write_subset(
        self, prefix: Path, is_selected: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> str:
        ids, calls = self.samples.index[is_selected].tolist(), self.calls[rows][:, is_selected]
        plink.write_plink(prefix, ids, self.variants.iloc[rows], [pack_calls(calls)])
        return str(prefix)

    def fit_effects(self, y: pd.Series, x: str, **options: Any) -> np.ndarray:
        """Fit a model with the `FitOptions` fields `options`, and return the effect of each variant."""
        variants = pipeline.fit_models(y, x, FitOptions(**options))[""].variants
        return align_effects(self.variants, variants["rsid"], variants["effect"])


def center_within_groups(values: np.ndarray, groups: pd.Series) -> np.ndarray:
    frame = pd.DataFrame(values)
    return (frame - frame.groupby(groups.to_numpy()).transform("mean")).to_numpy().reshape(values.shape)


def run_gwas(dosages: np.ndarray, y: np.ndarray, groups: pd.Series) -> pd.DataFrame:
    """Return each variant's least-squares `beta`, `standard_error` and `z` within `groups`; NaN if constant."""
    x, y = center_within_groups(dosages, groups), center_within_groups(y, groups)
    xx, xy = (x**2).sum(axis=0), y @ x
    xx[xx < 1e-6] = np.nan
    standard_error = np.sqrt((y @ y - xy**2 / xx) / (len(y) - groups.nunique() - 1) / xx)
    return pd.DataFrame({"beta": xy / xx, "standard_error": standard_error, "z": xy / xx / standard_error})


def correlate_within_groups(score: np.ndarray, y: np.ndarray, groups: pd.Series) -> float:
    score, y = center_within_groups(np.c_[score, y], groups).T
    return float(np.corrcoef(score, y)[0, 1]) if score.std() > 1e-12 else 0.0


@app.command("soybean")
def run_soybean(directory: DataDirectory, seeds: str = "101,102,103") -> None:
    """SoyNAM: the elite lines give the GWAS and the LD, 250 introduction lines train, and the others test."""
    logging.getLogger("hail_xpblup").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        records = pd.DataFrame(
            _fit_soybean(DataSet(directory), list(map(int, seeds.split(","))), Path(scratch))
        )
    table = records.pivot_table("r", "method", "trait", sort=False)
    table["Mean R²"] = (records["r"] ** 2).groupby(records["method"]).mean()
    print(format_markdown(format_numbers(table, 3)))


def _fit_soybean(data: DataSet, seeds: list[int], scratch: Path) -> Iterator[dict[str, Any]]:
    """Yield the within-family test correlation of each trait, split and method."""
    family, population = data.samples["family"], data.samples["population"].to_numpy()
    is_elite, is_target = population == "elite", population == "introduction"
    reference, elite_dosages = data.write_subset(scratch / "elite", is_elite), data.get_dosages(is_elite)
    for trait, y in data.phenotypes.items():
        gwas = run_gwas(elite_dosages, y[is_elite].to_numpy(), family[is_elite])
        gwas = gwas.assign(p_value=2 * stats.norm.sf(gwas["z"].abs()), n=is_elite.sum()).drop(columns="z")
        gwas["effect_allele_frequency"] = elite_dosages.mean(axis=0) / 2
        names = {
            "contig": "chromosome",
            "position": "base_pair_location",
            "alt": "effect_allele",
            "ref": "other_allele",
        }
        variants = data.variants.astype({"position": int}).rename(columns=names)
        variants.join(gwas).dropna().to_csv(scratch / f"{trait}.tsv", sep="\t", index=False)
        sumstats = read_sumstats(scratch / f"{trait}.tsv", reference_genome="none")
        methods: dict[str, dict[str, Any]] = {
            "GBLUP": {},
            "XP-BLUP": {"sumstats": sumstats},
            "XP-Bayes": {"sumstats": sumstats, "sampler_options": SamplerOptions(ld_reference=reference)},
        }
        for seed in seeds:
            indices = np.random.default_rng(seed).choice(
                np.flatnonzero(is_target), SOYBEAN_TRAINING_COUNT, False
            )
            is_training = np.isin(np.arange(len(y)), indices)
            is_test, x = is_target & ~is_training, data.write_subset(scratch / "training", is_training)
            covariates = pd.get_dummies(family[is_training], "family", drop_first=True, dtype=float)
            for method, options in methods.items():
                effects = data.fit_effects(y[is_training], x, covariates=covariates, **options)
                r = correlate_within_groups(data.get_dosages(is_test) @ effects, y[is_test], family[is_test])
                typer.echo(f"{trait} {seed} {method}: r {r:.3f}", err=True)
                yield {"trait": trait, "method": method, "r": r}


@app.command("splicing")
def run_splicing(directory: DataDirectory, max_traits: int = 40) -> None:
    """Geuvadis: train on the variants near each exon in the Finns or all Europeans, and test in the others."""
    logging.getLogger("hail_xpblup").setLevel(logging.ERROR)
    data, exons = DataSet(directory), pd.read_csv(directory / "traits.tsv", sep="\t", index_col="trait")
    population = data.samples["population"].to_numpy()
    is_finnish, is_yoruba = population == "FIN", population == "YRI"
    splits = {
        "Finns to other Europeans": (is_finnish, ~is_finnish & ~is_yoruba),
        "Europeans to Yoruba": (~is_yoruba, is_yoruba),
    }
    table = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, (is_training, is_test) in splits.items():
            r = pd.DataFrame(_fit_splicing(data, exons, is_training, is_test, max_traits, Path(scratch)))
            signed_r2 = r * r.abs()
            table[f"{name}: signed R² of {len(r)} traits"] = signed_r2.mean()
            table[f"{name}: s.e. of the difference"] = signed_r2.sub(signed_r2["XP-Bayes"], axis=0).sem()
    print(format_markdown(format_numbers(pd.DataFrame(table), 3)))


def _fit_splicing(
    data: DataSet,
    exons: pd.DataFrame,
    is_training: np.ndarray,
    is_test: np.ndarray,
    max_traits: int,
    scratch: Path,
) -> Iterator[dict[str, float]]:
    """Yield each method's test correlation for random traits, one a gene, with a cis signal in the training set."""
    population, genes = data.samples["population"], set[str]()
    contig, position = data.variants["contig"].astype(int), data.variants["position"]
    for trait, exon in exons.sample(frac=1, random_state=0).iterrows():
        if len(genes) == max_traits:
            return
        y = data.phenotypes[trait]
        is_near = position.between(exon["start"] - CIS_WINDOW, exon["end"] + CIS_WINDOW)
        rows = np.flatnonzero(is_near & (contig == exon["chromosome"]))
        if exon["gene_id"] in genes or len(rows) < 10 or y.isna().any():
            continue
        if y[is_training].nunique() < 10 or y[is_test].nunique() < 10:
            continue
        dosages, groups = data.get_dosages(is_training, rows), population[is_training]
        gwas = run_gwas(dosages, y[is_training].to_numpy(), groups).fillna(0)
        if gwas["z"].abs().max() < MIN_CIS_Z:
            continue
        genes.add(exon["gene_id"])
        x = data.write_subset(scratch / "training", is_training, rows)
        adjusted = pd.Series(center_within_groups(y[is_training].to_numpy(), groups), groups.index)
        effects = {
            "Top variant": gwas["beta"].where(gwas.index == gwas["z"].abs().idxmax(), 0).to_numpy(),
            "Elastic net": ElasticNetCV(eps=0.01, max_iter=20_000).fit(dosages, adjusted).coef_,
            "GBLUP": data.fit_effects(adjusted, x)[rows],
            "XP-Bayes": data.fit_effects(adjusted, x, sampler_options=SamplerOptions())[rows],
        }
        typer.echo(f"{len(genes)}: {trait}", err=True)
        test_dosages = data.get_dosages(is_test, rows)
        yield {
            method: correlate_within_groups(test_dosages @ values, y[is_test], population[is_test])
            for method, values in effects.items()
        }


if __name__ == "__main__":
    app()
