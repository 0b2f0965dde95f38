"""Measure the tables of docs/expected-accuracy.md, on arrays and without Hail.

python scripts/validation/expected_accuracy.py formula | mating | rice DIRECTORY
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from hail_xpblup.genotypes.packed import encoding
from hail_xpblup.stats.expected_accuracy import estimator, ridge_accuracy
from hail_xpblup.stats.expected_accuracy.markers import DenseMarkers
from hail_xpblup.stats.expected_accuracy.panels import select_evenly_spaced
from hail_xpblup.stats.expected_accuracy.ridge import Ridge, project_out

RICE_PANEL_SIZES = (448, 781, 1_553, 3_076)
RESIDUAL_VARIANCE = 0.5  # σₑ² of the simulated traits, whose variance is 1


@dataclass
class TrainTestSplit:
    training: DenseMarkers
    test: DenseMarkers
    y: np.ndarray
    y_test: np.ndarray
    is_common: np.ndarray  # whether each variant has a training MAF of at least 0.01

    @classmethod
    def from_dosages(
        cls, dosages: np.ndarray, y: np.ndarray, training: np.ndarray, test: np.ndarray
    ) -> "TrainTestSplit":
        frequencies = dosages[:, training].mean(axis=1, keepdims=True) / 2
        is_common = np.minimum(frequencies, 1 - frequencies)[:, 0] >= 0.01
        z = (
            (dosages[is_common] - 2 * frequencies[is_common])
            / np.sqrt(2 * frequencies * (1 - frequencies))[is_common]
        ).astype(np.float32)
        return cls(DenseMarkers(z[:, training]), DenseMarkers(z[:, test]), y[training], y[test], is_common)

    def select_panel(self, count: int) -> np.ndarray:
        """Return the indices of markers evenly spaced on the full map, so that all splits use one panel."""
        is_selected = np.isin(
            np.arange(len(self.is_common)), select_evenly_spaced(len(self.is_common), count)
        )
        return np.flatnonzero(is_selected[self.is_common])


def make_intercept_basis(sample_count: int) -> np.ndarray:
    return np.full((sample_count, 1), sample_count**-0.5)


def compute_correlation(y: np.ndarray, scores: np.ndarray) -> float:
    return float(np.corrcoef(y, scores)[0, 1]) if np.ptp(scores) else 0.0


def measure_test_accuracy(split: TrainTestSplit, variant_indices: np.ndarray) -> float:
    """Fit ridge regression on `variant_indices`, and return its test correlation."""
    ridge, _ = Ridge.fit_by_reml(
        [split.training.compute_grm(variant_indices)], split.y, make_intercept_basis(len(split.y))
    )
    effects = ridge.variances[0] * split.training.multiply_transposed(variant_indices, ridge.p @ split.y)
    return compute_correlation(split.y_test, split.test.multiply(variant_indices, effects))


def cross_validate_panel(split: TrainTestSplit, variant_indices: np.ndarray) -> float:
    """Return the 10-fold cross-validated correlation, with REML in each fold. The samples are already shuffled."""
    grm, folds = split.training.compute_grm(variant_indices), np.arange(len(split.y)) % 10
    scores = np.zeros(len(split.y))
    for fold in range(10):
        in_test, in_training = folds == fold, folds != fold
        ridge, _ = Ridge.fit_by_reml(
            [grm[np.ix_(in_training, in_training)]],
            split.y[in_training],
            make_intercept_basis(in_training.sum()),
        )
        scores[in_test] = (
            ridge.variances[0] * grm[np.ix_(in_test, in_training)] @ (ridge.p @ split.y[in_training])
        )
    return compute_correlation(split.y, scores)


def evaluate_panels(
    split: TrainTestSplit, marker_counts: Sequence[int], estimators: Sequence[str], seed: int
) -> Iterator[dict]:
    """Yield the observed and estimated accuracies for each panel size. Keys with an underscore are diagnostics."""
    accuracy_estimator = estimator.AccuracyEstimator(
        split.training, split.y, make_intercept_basis(len(split.y)), estimators=estimators[:1], seed=seed
    )
    for count in marker_counts:
        variant_indices = split.select_panel(count)
        result = accuracy_estimator.evaluate_panel(variant_indices, estimators)
        yield {
            "observed": measure_test_accuracy(split, variant_indices),
            **{name: estimate.value for name, estimate in result.accuracy.items()},
            "_error": result.accuracy["calibrated"].standard_error,
            "_ld_loss": result.ld_loss,
            "_ceiling": accuracy_estimator.heritability.value**0.5,
        }


def print_summary(results: pd.DataFrame, group_column: str) -> None:
    methods = [name for name in results if name != group_column and not name.startswith("_")]
    table = results.groupby(group_column)[methods].mean().T
    squared_errors = results[methods].sub(results["observed"], axis=0) ** 2
    table["MSE"] = squared_errors.mean()
    # The MSE of the best constant prediction for each column.
    table.loc["observed", "MSE"] = results.groupby(group_column)["observed"].var().mean()
    print(table.round(4).to_string())
    print(results.groupby(group_column)[[name for name in results if name.startswith("_")]].mean().T.round(3))


def run_rice_study(arguments: argparse.Namespace) -> None:
    directory = Path(arguments.directory)
    line_ids = pd.read_csv(directory / "rice.fam", sep=r"\s+", header=None)[1]
    y = (
        pd.read_csv(directory / "rice.pheno", sep="\t", index_col="IID")
        .loc[line_ids, arguments.trait]
        .to_numpy()
    )
    layout = encoding.PackedLayout(len(y), 2)
    rows = np.fromfile(directory / "rice.bed", np.uint8, offset=3).reshape(-1, layout.row_bytes)
    dosages = encoding.decode_genotypes(rows, layout, np.tile([0.0, 1.0, 2.0], (len(rows), 1)))
    results = []
    for seed in range(arguments.seed, arguments.seed + arguments.repeats):
        order = np.random.default_rng(seed).permutation(len(y))
        split = TrainTestSplit.from_dosages(dosages, y, *np.split(order, [round(0.8 * len(y))]))
        for count, row in zip(
            RICE_PANEL_SIZES,
            evaluate_panels(split, RICE_PANEL_SIZES, arguments.estimators, seed),
            strict=True,
        ):
            results.append(
                {"markers": count, **row, "ten_fold": cross_validate_panel(split, split.select_panel(count))}
            )
    print_summary(pd.DataFrame(results), "markers")


def simulate_random_mating(rng: np.random.Generator, generations: int, offspring_count: int) -> np.ndarray:
    """Return dosages at 1,010 loci on 4 morgans, in inbred offspring of 1,000 haplotypes from two founder lines."""
    locus_count, morgans = 1_010, 4

    def draw_offspring(parents: np.ndarray, count: int) -> np.ndarray:
        first, second = parents[rng.integers(len(parents), size=(2, count))]
        crossovers = np.zeros(first.shape, bool)
        crossovers.flat[rng.integers(crossovers.size, size=rng.poisson(morgans * count))] = True
        return np.where(np.logical_xor.accumulate(crossovers, axis=1), np.asarray(first), np.asarray(second))

    haplotypes = np.repeat([[False], [True]], locus_count, axis=1)
    for _ in range(generations - 1):
        haplotypes = draw_offspring(haplotypes, 1_000)
    return 2.0 * draw_offspring(haplotypes, offspring_count).T


def simulate_mating_study(
    rng: np.random.Generator, generations: int, sample_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the dosages of 1,000 markers, and genetic values from 10 untyped loci between them."""
    loci = simulate_random_mating(rng, generations, sample_count)
    causal = np.arange(len(loci)) % 101 == 50
    genetic = rng.standard_normal(causal.sum()) @ loci[causal]
    return loci[~causal], (genetic - genetic.mean()) / genetic.std() * (1 - RESIDUAL_VARIANCE) ** 0.5


def compute_adjusted_r2(z: np.ndarray, genetic: np.ndarray) -> float:
    """Return the adjusted R² of the genetic values on the markers `z`."""
    z, genetic = z - z.mean(axis=0), genetic - genetic.mean()
    effects = np.linalg.solve(z.T @ z + 1e-6 * np.eye(z.shape[1]), z.T @ genetic)
    return float(1 - np.var(genetic - z @ effects) / genetic.var() * len(z) / (len(z) - z.shape[1]))


def run_mating_study(arguments: argparse.Namespace) -> None:
    results = []
    for generations in (50, 70, 100):
        for seed in range(arguments.seed, arguments.seed + arguments.repeats):
            rng = np.random.default_rng([generations, seed])
            dosages, genetic = simulate_mating_study(rng, generations, 3_400)
            y = genetic + RESIDUAL_VARIANCE**0.5 * rng.standard_normal(len(genetic))
            split = TrainTestSplit.from_dosages(dosages, y, *np.split(np.arange(len(y)), [400]))
            (row,) = evaluate_panels(split, [500], arguments.estimators, seed)
            sparse_r2, full_r2 = (
                compute_adjusted_r2(split.test.get_columns(split.select_panel(marker_count)), genetic[400:])
                for marker_count in (500, 1_000)
            )
            results.append({"generations": generations, **row, "_true_ld_loss": 1 - sparse_r2 / full_r2})
    frame = pd.DataFrame(results)
    print_summary(frame, "generations")
    coverage = ((frame["calibrated"] - frame["observed"]).abs() < 1.96 * frame["_error"]).mean()
    print(f"the default's 95% interval contains the observed accuracy in {coverage:.0%}")


def run_formula_study(arguments: argparse.Namespace) -> None:
    """Compare the formula for ρ with 2,000 simulated training traits, each scored in 5,000 new samples."""
    for generations in (50, 70, 100):
        rng = np.random.default_rng([generations, arguments.seed])
        dosages, genetic = simulate_mating_study(rng, generations, 5_400)
        split = TrainTestSplit.from_dosages(dosages, genetic, *np.split(np.arange(len(genetic)), [400]))
        variant_indices, basis = split.select_panel(500), make_intercept_basis(400)
        z, z_new = split.training.get_columns(variant_indices), split.test.get_columns(variant_indices)
        for name, prior in (
            ("ridge", 0.5),
            ("two classes", np.where(np.arange(len(variant_indices)) % 10, 0.2, 3)),
        ):
            weighted = z * prior / len(variant_indices)
            ridge = Ridge.from_variances([weighted @ z.T], np.array([1.0, RESIDUAL_VARIANCE]), basis)
            h = project_out(make_intercept_basis(5_000), z_new @ (weighted.T @ ridge.p))
            rho = ridge_accuracy.estimate_from_moments(
                split.y_test, h @ split.y, np.sum(h**2) / len(h), RESIDUAL_VARIANCE
            )
            scores = h @ (split.y[:, None] + RESIDUAL_VARIANCE**0.5 * rng.standard_normal((400, 2_000)))
            monte_carlo_accuracy = np.mean(
                [
                    compute_correlation(split.y_test + RESIDUAL_VARIANCE**0.5 * rng.standard_normal(5_000), s)
                    for s in scores.T
                ]
            )
            direct = ridge_accuracy.estimate_from_training(ridge, split.y, RESIDUAL_VARIANCE)
            spectral = ridge_accuracy.estimate_from_svd(
                project_out(basis, z * np.sqrt(prior / len(variant_indices))),
                RESIDUAL_VARIANCE,
                split.y,
                RESIDUAL_VARIANCE,
            )
            print(
                f"{generations:>3} generations, {name:<11}: formula {rho:.4f}, Monte Carlo {monte_carlo_accuracy:.4f}; "
                f"training moments {direct:.4f}, difference from the SVD form {direct - spectral:.0e}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["formula", "mating", "rice"])
    parser.add_argument("directory", nargs="?", help="the directory of rice.bed, rice.fam and rice.pheno")
    parser.add_argument("--trait", default="flowering")
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first repeat")
    parser.add_argument(
        "--estimators", nargs="+", default=estimator.ESTIMATORS, help="the first must be calibrated"
    )
    arguments = parser.parse_args()
    {"formula": run_formula_study, "mating": run_mating_study, "rice": run_rice_study}[arguments.study](
        arguments
    )


if __name__ == "__main__":
    main()
