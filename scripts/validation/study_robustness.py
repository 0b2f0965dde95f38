"""Compare XP-Bayes with GBLUP and XP-BLUP where its assumptions fail, and on real data."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import hail as hl
import numpy as np
import pandas as pd
import typer
from simulated_studies import collect_effects, compute_scores, start_hail

import hail_xpblup as xp
from hail_xpblup.genotypes.packed import encoding
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.sources.stored import StoredGenotypes
from hail_xpblup.runtime.resources import split_range
from hail_xpblup.simulation.study import Sample, Study
from hail_xpblup.stats.regression import project_out

app = typer.Typer(help=__doc__)
DataDirectory = Annotated[Path, typer.Argument(help="The directory of the public data sets.")]


@dataclass
class Case:
    training: Sample
    test: Sample
    sumstats: hl.Table | None
    reference: StoredGenotypes | None = None
    pcs: int = 0
    ancestry: list[np.ndarray] = field(
        default_factory=list
    )  # of the test samples; regressed out of the accuracy


def _make_default_case(study: Study) -> Case:
    assert study.reference
    return Case(study.training, study.test, study.sumstats, study.reference.x)


def _make_sign_flipped_case(study: Study) -> Case:
    sign = np.where(np.random.default_rng(study.seed).random(len(study.variants)) < 0.05, -1, 1)
    variants = study.variants.assign(beta=sign * study.variants["beta"], z=sign * study.variants["z"])
    return _make_default_case(replace(study, variants=variants))


def _make_admixed_case(study: Study, pcs: int) -> Case:
    """Draw each region of a sample from Africans or Europeans; ancestry explains a sixth of the variance."""
    assert study.european_training and study.reference
    rng, europeans = np.random.default_rng(study.seed), study.european_training.x
    regions = split_range(len(study.variants), study.genome.parameters["variants_per_region"])
    effects, samples = study.variants["effect"].to_numpy(), []
    for african, donor_indices in zip(
        (study.training.x, study.test.x), np.split(np.arange(2_000), [800]), strict=True
    ):
        sample_count = len(african.sample_index)
        ancestry, rows, genetic_values = rng.beta(6, 2, sample_count), [], np.zeros(sample_count)
        for region in regions:
            dosages = np.tile(np.arange(3, dtype=np.float32), (region.stop, 1))
            african_calls, european_calls = (
                x.store.to_local().decode_rows(dosages, region) for x in (african, europeans)
            )
            calls = np.where(
                rng.random(sample_count) < ancestry,
                african_calls,
                european_calls[:, rng.choice(donor_indices, sample_count)],
            )
            genetic_values += effects[region] @ calls
            rows.append(encoding.pack_calls(calls.astype(np.int8)))
        y = (
            genetic_values
            + 3 * ancestry
            + rng.normal(0, np.sqrt(1 - study.scenario.heritability), sample_count)
        )
        x = replace(african, store=LocalStore(np.vstack(rows), african.store.layout))
        samples.append(
            Sample(x, pd.Series(y, x.sample_index.ids), pd.Series(genetic_values, x.sample_index.ids))
        )
    return Case(samples[0], samples[1], study.sumstats, study.reference.x, pcs, [ancestry])


def _get_case_factories(simulate: Callable[..., Study], seed: int) -> dict[str, Callable[[], Case]]:
    def simulate_infinitesimal() -> Study:
        return simulate("shared", seed=seed, n_causal=100_000, heritability=0.5)

    def use_target_ld_reference(study: Study) -> Case:
        return replace(_make_default_case(study), reference=study.test.x.select_samples(np.arange(1_000)))

    def use_unrelated_gwas(study: Study) -> Case:
        return replace(_make_default_case(study), sumstats=simulate("polygenic", seed=seed + 1_000).sumstats)

    return {
        "infinitesimal": lambda: _make_default_case(simulate_infinitesimal()),
        "infinitesimal, irrelevant GWAS": lambda: use_unrelated_gwas(simulate_infinitesimal()),
        "admixed and confounded": lambda: _make_admixed_case(simulate("shared", seed=seed), 2),
        "wrong population's LD": lambda: use_target_ld_reference(simulate("polygenic", seed=seed)),
        "5% of signs flipped": lambda: _make_sign_flipped_case(simulate("polygenic", seed=seed)),
    }


def _predict_trait(model: hl.Table, x: StoredGenotypes) -> np.ndarray:
    """Return the scores of `xp.score`, up to a constant, for genotypes with the model's variants."""
    return compute_scores(x, collect_effects(x.variants, model), x.variants.index.to_numpy())


def _score_samples(x: StoredGenotypes, model: hl.Table) -> pd.Series:
    return xp.score(x, model).to_pandas().set_index("s")["score"].astype(float)


def _open_plink(prefix: Path, reference_genome: str | None = None) -> StoredGenotypes:
    genotypes = xp.open_genotypes(prefix, reference_genome=reference_genome)
    assert isinstance(genotypes, StoredGenotypes)
    return genotypes


@app.command()
@start_hail()
def simulated(genome: Path, seeds: str = "201,202,203", only: str = "") -> None:
    """Print the mean test correlation in each case. GENOME is as for benchmark_accuracy.py."""
    records = []
    for seed in map(int, seeds.split(",")):
        for name, make_case in _get_case_factories(partial(xp.simulate, genome=genome), seed).items():
            if only not in name:
                continue
            case = make_case()
            methods: dict[str, Callable[..., hl.Table]] = {
                "GBLUP": xp.gblup,
                "XP-BLUP": partial(xp.xpblup, sumstats=case.sumstats),
                "XP-Bayes": partial(xp.xpbayes, sumstats=case.sumstats, ld_reference=case.reference),
            }
            basis = np.linalg.qr(np.column_stack([np.ones(len(case.test.y)), *case.ancestry]))[0]
            y = project_out(basis, case.test.y.to_numpy())
            record: dict[str, object] = {"case": name}
            with xp.prepare(case.training.x) as cohort:
                for method, fit in methods.items():
                    model = fit(case.training.y, cohort, pcs=case.pcs, seed=seed)
                    score = project_out(basis, _predict_trait(model, case.test.x))
                    record[method] = np.corrcoef(score, y)[0, 1] if score.any() else 0.0
            records.append({**record, "slope": score @ y / (score @ score)})
            typer.echo(f"{seed} {records[-1]}", err=True)
    print(pd.DataFrame(records).groupby("case", sort=False).mean().round(3).to_string())


@app.command()
@start_hail()
def rice(data_directory: DataDirectory, splits: int = 100) -> None:
    """Compare GBLUP and XP-Bayes without a GWAS, over paired 80:20 splits."""
    x = _open_plink(data_directory / "rice/rice", reference_genome="none")
    traits = pd.read_csv(data_directory / "rice/rice.pheno", sep="\t", index_col=0).reindex(
        x.sample_index.ids
    )
    with xp.prepare(x) as cohort:
        for name, y in traits.items():
            correlations = []
            for seed in range(splits):
                phenotyped_indices = np.random.default_rng(seed).permutation(np.flatnonzero(y.notna()))
                test, training = np.split(phenotyped_indices, [len(phenotyped_indices) // 5])
                models = [fit(y.iloc[training], cohort, pcs=0, seed=seed) for fit in (xp.gblup, xp.xpbayes)]
                scores = [_score_samples(x, model)[y.index[test]] for model in models]
                correlations.append([score.corr(y.iloc[test]) for score in scores])
            (gblup, bayes), gain = np.mean(correlations, axis=0), np.diff(correlations)
            standard_error = gain.std() / np.sqrt(splits)
            print(
                f"{name}: GBLUP {gblup:.3f}, XP-Bayes {bayes:.3f}, {gain.mean():+.3f} ± {standard_error:.3f}",
                flush=True,
            )


@app.command()
@start_hail()
def height(data_directory: DataDirectory) -> None:
    """Fit XP-Bayes with a real GWAS and a small LD reference, whose samples are also the cohort.

    The trait is half noise and half the sum of the index variants' reported effects.
    """
    sumstats = xp.import_sumstats(data_directory / "height/ukb_height_chr22.fastGWA.gz")
    x = _open_plink(data_directory / "height/1000G_eur_chr22")
    hits = sumstats.filter(sumstats.p_value < 5e-8).key_by()
    hits = hits.group_by(window=hits.locus.position // 1_000_000).aggregate(
        best=hl.agg.take(hits.row, 1, ordering=-hits.neg_log10_p)[0]
    )
    index_variants = hits.select(**hits.best).key_by("locus", "alleles")
    genetic_values = _score_samples(x, index_variants.select("rsid", effect=index_variants.beta))
    y = (genetic_values - genetic_values.mean()) / genetic_values.std() + np.random.default_rng(
        0
    ).standard_normal(len(genetic_values))
    for label, reference in (("with the reference", x), ("without", None)):
        model = xp.xpbayes(y[::2], x, sumstats=sumstats, ld_reference=reference, pcs=0)
        assert isinstance(model, hl.Table)
        score = _score_samples(x, model)[y.index[1::2]]
        finite = model.all(hl.is_finite(model.effect))
        r, slope = score.corr(y[1::2]), score.cov(y[1::2]) / score.var()
        print(f"{label}: finite {finite}, test correlation {r:.2f}, slope {slope:.2f}")
        print(hl.eval(model.mixture.studies.c1))


if __name__ == "__main__":
    app()
