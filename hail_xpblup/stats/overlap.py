"""Detect sample overlap between a GWAS and a cohort from the covariance of the two studies' z-scores.

Shared samples correlate the noise of the two z, by θ = √(n/N) if all n are among the GWAS's N. Shared genetics
and shared stratification correlate their signal. Principal components remove the stratification, and two
arguments bound the genetics: what is left of the covariance is a lower bound on |θ|. See docs/overlap.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats

from .lmm.matrix_free import compute_nystrom_sketch

MIN_MAF = 0.05  # the z of a rarer variant is far from normal in a small or unbalanced study
MIN_VARIANTS = 256
MAX_VARIANTS = 98_304
MAX_SAMPLE_COUNT = 8_192
_MAX_ENTRIES = 320_000_000

_WINDOW_SIZE = 64
_MIN_BLOCKS, _MAX_BLOCKS = 32, 96  # of the jackknife
_MAX_PC_COUNT, _PC_VARIANT_COUNT = 10, 6_144
_RIDGE = 0.5  # added to LD before it is inverted
_SIGNIFICANCE_LEVEL = 5e-4  # of each one-sided test
_NULL_MEDIAN = stats.chi2.median(1)
_TAPER = 3.0  # the z at which a variant's weight has fallen to exp(−½)
EIGENVALUE_BINS = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1.2, 2, 4, 8])

# variant indices → standardized float32 genotypes, (variants, samples)
GenotypeReader = Callable[[np.ndarray], np.ndarray]


@dataclass
class OverlapBound:
    """The covariance of the z-scores that genetics does not explain. Its sign is that of the covariance."""

    estimate: float
    standard_error: float
    is_significant: bool

    @property
    def abs_z_score(self) -> float:
        return abs(self.estimate) / self.standard_error

    def is_overlap(self, sample_count: int, gwas_sample_count: float) -> bool:
        """Return True if the bound is significant and not far below the θ of complete overlap.

        A smaller covariance could be stratification that no principal component (PC) captures.
        """
        min_estimate = (
            np.clip(0.4 * np.sqrt(sample_count / gwas_sample_count), 0.02, 0.1)
            if gwas_sample_count > 0
            else 0.04
        )
        return bool(self.is_significant and abs(self.estimate) > min_estimate)


def assign_signs(abs_z: np.ndarray, sign: np.ndarray, seed: int) -> np.ndarray:
    """Return signed z-scores, with NaN for the variants to leave out. `sign` is 0 where it is unknown.

    An effect that was rounded to zero has no sign. Leaving such variants out would truncate the distribution
    of z, so they get a random sign, which only shrinks the covariance.
    """
    is_signed, is_unsigned = np.isfinite(abs_z) & (sign != 0), np.isfinite(abs_z) & (sign == 0)
    z = np.where(is_signed, abs_z * sign, np.nan)
    if (
        is_signed.any()
        and is_unsigned.any()
        and np.median(abs_z[is_unsigned]) < 0.9 * np.median(abs_z[is_signed])
    ):
        squares = np.minimum(abs_z, _TAPER) ** 2
        if squares[is_signed].sum() < squares[is_unsigned].sum():
            return np.full_like(z, np.nan)
        z[is_unsigned] = abs_z[is_unsigned] * np.random.default_rng(seed).choice([-1, 1], is_unsigned.sum())
    return z


def has_null_variants(z: np.ndarray) -> bool:
    """Return True if over 1% of |z| are under 0.5, which rules out a GWAS filtered by p-value."""
    return bool(np.mean(np.abs(z) < 0.5) > 0.01)


def may_have_genomic_control(z: np.ndarray) -> bool:
    """Return True if inflation is low, or the median χ² is closer to its null value than chance explains."""
    return bool(np.mean(z**2) < 2 or abs(np.median(z**2) / _NULL_MEDIAN - 1) < 0.002)


def select_windows(variant_count: int, sample_count: int) -> np.ndarray:
    """Return the variant indices of evenly spaced windows of consecutive variants: (windows, width)."""
    width = min(variant_count // _MIN_BLOCKS, _WINDOW_SIZE)
    selected_count = min(variant_count, MAX_VARIANTS, _MAX_ENTRIES // sample_count)
    starts = np.linspace(0, variant_count - width, selected_count // width).astype(int)
    return starts[:, None] + np.arange(width)


class LdWindows:
    """The cohort's LD in the windows of `select_windows`, adjusted for the covariates and the leading PCs.

    `shape` is (windows, width), as is that of every array of z-scores. `read_genotypes` takes indices into the
    flattened windows.
    """

    def __init__(
        self, read_genotypes: GenotypeReader, shape: tuple[int, ...], covariates: np.ndarray, seed: int
    ) -> None:
        self._read, self._rows = read_genotypes, np.arange(np.prod(shape)).reshape(shape)
        pcs, grams = _compute_pcs_and_grams(
            read_genotypes, self._rows, len(covariates), np.random.default_rng(seed)
        )
        columns = np.column_stack([covariates, pcs])
        self._basis = linalg.orth(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300))
        vectors = np.column_stack([pcs, self._basis])
        loadings, explained = np.split(self._multiply_transposed(vectors), [pcs.shape[1]], axis=2)
        self._loadings = loadings.reshape(self._rows.size, -1)
        ld = grams - explained @ explained.transpose(0, 2, 1)
        squares = np.einsum("wii->wi", ld)
        self._variance = squares.mean() / len(covariates)
        self._scale = (squares > 1e-3 * len(covariates)) / np.sqrt(np.maximum(squares, 1e-9))
        self.eigenvalues, self._vectors = np.linalg.eigh(
            ld * self._scale[:, :, None] * self._scale[:, None, :]
        )

    @property
    def sampling_variance(self) -> float:
        """The variance of the eigenvalues if the population has no LD."""
        return self._rows.shape[1] / (len(self._basis) - self._basis.shape[1])

    @property
    def has_ld(self) -> bool:
        """Whether a tenth of the eigenvalues are well below the range that sampling alone gives them."""
        minimum = max(1 - np.sqrt(self.sampling_variance), 0) ** 2
        return bool(
            np.mean((self.eigenvalues > EIGENVALUE_BINS[0]) & (self.eigenvalues < 0.6 * minimum)) > 0.1
        )

    def compute_ld_scores(self, index: int, genotypes: np.ndarray, multiplicity: np.ndarray) -> np.ndarray:
        """Return the sum of r² between each eigenvector of the window `index` and the rows of `genotypes`.

        Each row stands for `multiplicity` variants. The r² expected from sampling alone is subtracted.
        """
        basis = self._basis.astype(np.float32)
        adjusted = genotypes - (genotypes @ basis) @ basis.T
        norms = np.linalg.norm(adjusted, axis=1)
        products = self._read(self._rows[index]) @ adjusted.T / np.maximum(norms, 1e-3)
        covariances = (self._vectors[index].T * self._scale[index]) @ products
        r2 = covariances**2 / np.maximum(self.eigenvalues[index], 1e-6)[:, None]
        return (r2 - 1 / (len(basis) - basis.shape[1])) @ (multiplicity * (norms > 1e-3))

    def compute_z_scores(self, traits: np.ndarray) -> np.ndarray:
        """Return the cohort's GWAS z-scores for each column of `traits`: (traits, windows, width)."""
        residuals = self._compute_residuals(traits)
        residual_df = len(traits) - self._basis.shape[1]
        scaled = residuals * np.sqrt(residual_df / np.maximum(np.sum(residuals**2, axis=0), 1e-300))
        return np.moveaxis(self._multiply_transposed(scaled), 2, 0) * self._scale

    def estimate_overlap_bound(
        self, target: np.ndarray, auxiliary: np.ndarray, *, genomic_control: bool
    ) -> OverlapBound:
        """Return the strongest bound from the cohort's z-scores, `target`, and the GWAS's, `auxiliary`.

        `genomic_control` is True if `auxiliary` may have been rescaled by genomic control.
        """
        auxiliary, noise_variance = self.remove_pc_loadings(auxiliary)
        scale_free_bound = _bound_by_inflation(target, auxiliary, 0)
        by_inflation = _bound_by_inflation(target, auxiliary, noise_variance)
        by_ld = _bound_by_ld(
            self.rotate_to_eigenbasis(target), self.rotate_to_eigenbasis(auxiliary), self.eigenvalues
        )
        if by_inflation.is_significant or (by_ld and by_ld.is_significant):
            squared_overlap, error = self._estimate_squared_overlap(auxiliary)
            # Genomic control hides the GWAS's inflation, so the other evidence must agree with that bound.
            magnitude = abs(by_inflation.estimate)
            by_inflation.is_significant &= squared_overlap > (
                3 * error if genomic_control else magnitude**2 - 3 * error
            )
            by_inflation.is_significant &= (
                not by_ld or abs(by_ld.estimate) + 2 * by_ld.standard_error > magnitude / 2
            )
            # Drift too weak for the PCs resembles overlap here, but gives a larger θ² estimate than overlap.
            if by_ld:
                by_ld.is_significant &= squared_overlap < 3 * by_ld.estimate**2 + 2 * error
        bounds = [scale_free_bound, by_inflation, *([by_ld] if by_ld else [])]
        return max(bounds, key=lambda bound: (bound.is_significant, bound.abs_z_score, -bound.standard_error))

    def _multiply_transposed(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.astype(np.float32)
        return np.array([self._read(rows) @ vectors for rows in self._rows], float)

    def _compute_residuals(self, vectors: np.ndarray) -> np.ndarray:
        return vectors - self._basis @ (self._basis.T @ vectors)

    def rotate_to_eigenbasis(self, z: np.ndarray) -> np.ndarray:
        """Return the coordinates of `z` along each window's eigenvectors."""
        return (z[:, None, :] @ self._vectors)[:, 0]

    def remove_pc_loadings(self, z: np.ndarray) -> tuple[np.ndarray, float]:
        """Regress the PC loadings out of `z`. Return the residuals and their noise variance.

        Estimated PCs leave some stratification in the trait, so it is removed from the GWAS too. The loadings'
        own noise adds to the variance.
        """
        flat = z.ravel()
        weighted = self._loadings.T / (
            1 + flat**2 / compute_hit_threshold(z) ** 2
        )  # or hits would leak into the rest
        slopes = np.linalg.lstsq(weighted @ self._loadings, weighted @ flat, rcond=None)[0]
        residuals = (flat - self._loadings @ slopes) * np.sqrt(z.size / (z.size - len(slopes)))
        return residuals.reshape(z.shape) * (self._scale > 0), 1 + self._variance * slopes @ slopes

    def _estimate_squared_overlap(self, z: np.ndarray) -> tuple[float, float]:
        """Return an estimate of θ² that needs no trait, and its standard error.

        Score the cohort with the GWAS, a block of the genome at a time. Distant blocks are inherited independently, so
        their scores are uncorrelated whatever the genetics, unless the GWAS includes these samples.
        """
        ratio = (z / compute_hit_threshold(z)) ** 2
        # Hits and strong LD are downweighted, as genetics dominates them.
        taper, ridged = np.exp(-ratio / 2), (self.eigenvalues + _RIDGE) ** 2
        weights = (self._vectors @ (self.rotate_to_eigenbasis(z * taper) / ridged)[:, :, None])[
            :, :, 0
        ] * self._scale
        blocks = _assign_jackknife_blocks(len(z))
        scores = np.zeros((blocks[-1] + 1, len(self._basis)))
        for block, rows, weight in zip(blocks, self._rows, weights.astype(np.float32), strict=True):
            scores[block] += weight @ self._read(rows)
        scores = self._compute_residuals(scores.T)
        # By Stein's lemma, what a unit of θ adds to a block's score along the trait.
        gains = np.bincount(blocks, np.mean(taper * (1 - ratio)) * (self.eigenvalues / ridged).sum(axis=1))
        nonadjacent_pairs = np.triu_indices(len(gains), 2)
        products = (scores.T @ scores)[nonadjacent_pairs]
        unit = np.outer(gains, gains)[nonadjacent_pairs].sum() / len(scores)
        return float(products.sum() / unit), float(np.linalg.norm(products) / unit)


def _compute_pcs_and_grams(
    read_genotypes: GenotypeReader, rows: np.ndarray, sample_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return approximate leading PCs and each window's Gram matrix, from one pass over the genotypes.

    `pca.compute_components` would give different components. It iterates on the unweighted GRM, with a pass for
    each iteration. These PCs are refined once with every window weighted by its inverse LD, so that they follow
    ancestry rather than local LD.
    """
    thinned_genotypes = read_genotypes(rows.ravel()[:: -(-rows.size // _PC_VARIANT_COUNT)])
    pc_count = min(_MAX_PC_COUNT, sample_count // 20, rows.size // 100)
    initial_pcs = compute_nystrom_sketch(
        lambda v: (thinned_genotypes.T @ (thinned_genotypes @ v.astype(np.float32))).astype(float),
        sample_count,
        pc_count + 6,
        4,
        rng,
    )
    # One more step of the power method takes in every variant, weighted against LD. A random vector
    # measures the mean eigenvalue, whose subtraction speeds it up.
    start = np.column_stack([rng.standard_normal(sample_count), initial_pcs[:, :pc_count]]).astype(np.float32)
    product, grams = np.zeros_like(start), np.empty((*rows.shape, rows.shape[1]), np.float32)
    ridge = _RIDGE * sample_count * np.eye(rows.shape[1], dtype=np.float32)
    for x, gram in zip(map(read_genotypes, rows), grams, strict=True):
        gram[:] = x @ x.T
        product += x.T @ np.linalg.solve(gram + ridge, x @ start)
    mean_eigenvalue = start[:, 0] @ product[:, 0] / (start[:, 0] @ start[:, 0])
    return np.linalg.qr((product - mean_eigenvalue * start)[:, 1:].astype(float))[0], grams


def compute_hit_threshold(z: np.ndarray) -> float:
    """Return the |z| above which a variant is treated as an association (a hit)."""
    return _TAPER * np.sqrt(max(1, np.median(z**2) / _NULL_MEDIAN))


def _bound_by_inflation(target: np.ndarray, auxiliary: np.ndarray, noise_variance: float) -> OverlapBound:
    """Bound the overlap by the inflation of the two studies' z-scores.

    Signal that makes two z covary also inflates both: by Cauchy-Schwarz, g ≤ (Vₜ/κ + κVₐ)/2 for any κ.
    The noise has the variance 1 in `target`, and at least `noise_variance` in `auxiliary`.
    """
    unit = np.sqrt(noise_variance or max(np.median(auxiliary**2) / _NULL_MEDIAN, 1e-9))
    auxiliary = auxiliary / unit
    # Gaussian weights suppress the hits, and only shrink the variance of Gaussian noise by a known factor.
    weights = np.exp(-(target**2 + auxiliary**2) / (2 * _TAPER**2)) * (target != 0)
    shrinkage = 1 / (1 + _TAPER**-2)
    total, *sums = (
        compute_jackknife_sums(np.sum(weights * x, axis=1))
        for x in (1, target * target, target * auxiliary, auxiliary * auxiliary)
    )
    tt, ta, aa = np.array(sums) / np.maximum(total, 1e-300) / shrinkage**2
    v_t, v_a = tt - min(tt.mean(), 1 / shrinkage), aa - min(aa.mean(), bool(noise_variance) / shrinkage)
    genetic = [(v_t / kappa + kappa * v_a) / 2 for kappa in 2.0 ** np.arange(-5, 1.5, 0.5)]
    # Hits show the scale of one study's signal against the other's. Twice that is allowed in the rest.
    if (auxiliary_inflation := np.mean(auxiliary**2) - 1) > 0.1:
        genetic.append(
            2
            * np.sqrt((max(np.mean(target**2) - 1, 0) + 2 * np.sqrt(2 / target.size)) / auxiliary_inflation)
            * v_a
        )
    return max(
        (_subtract_genetic_covariance(ta * unit, genetic_bound * unit) for genetic_bound in genetic),
        key=lambda bound: bound.abs_z_score,
    )


def _bound_by_ld(target: np.ndarray, auxiliary: np.ndarray, eigenvalues: np.ndarray) -> OverlapBound | None:
    """Bound the overlap by how the covariance depends on the LD eigenvalues λ.

    Along an eigenvector of the LD, overlap gives a covariance of θλ, and genetics one of about λ².
    `target` and `auxiliary` are the z along the eigenvectors. Returns None if the LD is too weak to
    separate the two.
    """
    bins = np.digitize(eigenvalues, EIGENVALUE_BINS)
    inflation = np.maximum(np.mean(auxiliary**2, axis=1, keepdims=True), 1)
    inverse_variance = np.broadcast_to(np.maximum(inflation, np.median(inflation)) ** -2, auxiliary.shape)
    count, power = (
        np.bincount(bins.ravel(), x.ravel())
        for x in (inverse_variance, inverse_variance * auxiliary * auxiliary)
    )
    weights = inverse_variance * (count / np.maximum(power, 1e-9))[bins]
    covariances, powers = [], []
    for in_range in ((eigenvalues > EIGENVALUE_BINS[0]) & (eigenvalues < 0.7), eigenvalues > 1.2):
        if in_range.mean() < 0.05:
            return None
        ta, scale = (
            compute_jackknife_sums(np.sum(weights * in_range * x, axis=1))
            for x in (target * auxiliary, eigenvalues)
        )
        covariances.append(ta / np.maximum(scale, 1e-300))
        powers.append(
            np.sum(inverse_variance * in_range * eigenvalues) / np.sum(weights * in_range * eigenvalues)
        )
    weak, strong = covariances
    # The genetic part falls with the LD of the GWAS's population, which its z show: their variance falls at
    # most as the square of that LD.
    ld_ratio = np.sqrt(powers[0] / powers[1])
    if not ld_ratio < 0.7:
        return None
    genetic = ld_ratio / (1 - ld_ratio) * (strong - weak) * np.sign(weak.mean())
    # `ld_ratio` is only approximate, which matters where the genetic part is many times θ.
    return _subtract_genetic_covariance(
        weak, genetic, systematic_error=0.05 * abs(np.mean(strong - weak)) / (1 - ld_ratio)
    )


def _assign_jackknife_blocks(window_count: int) -> np.ndarray:
    """Return each window's jackknife block. A block is a run of consecutive windows."""
    return np.arange(window_count) * min(window_count, _MAX_BLOCKS) // window_count


def compute_jackknife_sums(by_window: np.ndarray) -> np.ndarray:
    """Return the leave-one-block-out sums of `by_window`."""
    return by_window.sum() - np.bincount(_assign_jackknife_blocks(len(by_window)), by_window)


def _subtract_genetic_covariance(
    covariance: np.ndarray, genetic: np.ndarray, systematic_error: float = 0
) -> OverlapBound:
    """Return the bound from jackknife replicates of `covariance` and of its maximum `genetic` part."""
    sign, block_count = np.sign(covariance.mean()), len(covariance)
    magnitude = max(abs(covariance.mean()) - max(genetic.mean(), 0), 0)
    error = max(
        np.hypot(np.std(sign * covariance - genetic) * np.sqrt(block_count - 1), systematic_error), 1e-9
    )
    return OverlapBound(
        float(sign * magnitude),
        float(error),
        bool(magnitude > error * special.stdtrit(block_count - 1, 1 - _SIGNIFICANCE_LEVEL)),
    )
