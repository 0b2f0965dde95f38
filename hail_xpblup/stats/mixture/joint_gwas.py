"""Fit every GWAS that has an LD reference in one model, in which related studies share their causal variants.

The LD of a genome does not fit in memory, so the blocks are fitted in random batches, each of which is a sample
of the genome large enough to estimate the hyperparameters. The evidence on annotations accumulates over batches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...compiled import compile_kernel
from . import block_sampler, ld_likelihood
from .block_sampler import BlockData, Effects
from .chain import MapFunction
from .enrichment import EnrichmentModel, Evidence
from .informative_priors import GwasPosterior
from .joint_prior import JointPrior, StudySignal
from .ld_blocks import ReferenceReader

MAX_BATCH_BYTES = 3 * 10**9  # of LD
# The enrichment is updated after each epoch, whose iterations average the Monte Carlo noise of its gradient.
_BURN_IN_EPOCHS, _SAMPLING_EPOCHS, _EPOCH_ITERATIONS = 5, 4, 8
_SWEEP_COUNT = 4  # per iteration
_OTHER_EVIDENCE_INTERVAL = 3  # epochs; that evidence covers the whole genome, and changes slowly
_TYPICAL_HETEROZYGOSITY = 0.2
_LEADING_VARIANT_COUNT = 30  # per block
_MIN_LINK_Z = 2.0  # of the test that two studies' effects are correlated
_MAX_NOISE_CORRELATION = 0.15  # above it, two studies share samples, and linking them would count those twice
_NO_MOMENTS = np.empty((0, 0, 0), np.float32)


@dataclass
class LdStudy:
    """A GWAS with an LD reference. The arrays have one element for each variant of the cohort."""

    z: np.ndarray  # signed
    sample_fraction: np.ndarray  # 0 where `z` is unobserved
    heterozygosity: np.ndarray  # in the GWAS's population; the cohort's where that is unknown
    is_in_reference: np.ndarray
    read_reference: ReferenceReader
    reference_size: float  # the effective number of samples


@dataclass
class StudyFit:
    """One study's posterior at the cohort's variants, and the diagnostics of its LD reference."""

    posterior: GwasPosterior
    is_linked: bool = False
    # Of each block with an observed z-score: their number, the mean mismatch and the number of outliers.
    block_diagnostics: dict[int, tuple[int, float, int]] = field(default_factory=dict)


class _Block:
    """The likelihoods and the MCMC state of one LD block."""

    def __init__(self, indices: np.ndarray, studies: Sequence[LdStudy], heterozygosity: np.ndarray) -> None:
        self.variant_indices, shape = indices, (len(studies), len(indices))
        study_columns = [_select_columns(study, indices) for study in studies]
        row_counts = np.cumsum([1, *map(len, study_columns)])
        precision, row_index = np.zeros((row_counts[-1], len(indices)), np.int16), np.zeros(shape, np.int32)
        diagonal, score, self.noise = np.zeros((3, *shape), np.float32)
        self.signal, self.diagnostics = np.zeros(len(studies)), {}
        for s, (study, columns) in enumerate(zip(studies, study_columns, strict=True)):
            if not len(columns):
                continue
            rows, fraction = indices[columns], study.sample_fraction[indices[columns]]
            likelihood = ld_likelihood.compute_block_likelihood(
                study.read_reference(rows), study.z[rows], fraction, study.reference_size
            )
            quantized = np.rint(likelihood.precision / np.float32(block_sampler.PRECISION_UNIT)).astype(
                np.int16
            )
            np.fill_diagonal(quantized, quantized.diagonal().clip(0))
            _scatter_columns(quantized, columns, precision[row_counts[s] : row_counts[s + 1]])
            row_index[s, columns] = np.arange(row_counts[s], row_counts[s + 1])
            diagonal[s, columns] = quantized.diagonal() * block_sampler.PRECISION_UNIT
            score[s, columns], self.noise[s, columns] = likelihood.score, likelihood.noise
            self.signal[s] = likelihood.signal
            self.diagnostics[s] = np.count_nonzero(fraction), likelihood.mismatch, likelihood.outlier_count
        self.data = BlockData(precision, row_index, diagonal, score)
        heterozygosities = [*(study.heterozygosity[indices] for study in studies), heterozygosity[indices]]
        self.log_heterozygosity = np.log(
            np.divide(heterozygosities, _TYPICAL_HETEROZYGOSITY), dtype=np.float32
        )
        capacity = 16 + len(indices)
        self._effects = Effects(
            *np.zeros((2, capacity), np.int64), *np.zeros((2, capacity, len(studies)), np.float32)
        )
        self._effect_count = 0
        self.moments = np.zeros((3, *shape), np.float32)

    @property
    def effects(self) -> Effects:
        return Effects(*(array[: self._effect_count] for array in self._effects))

    def compute_score_products(self) -> np.ndarray:
        """Return w'c for the leading z-scores w of each study (rows) and the c of each, and its null variance.

        The variance is w'Aw, scaled up by the second study's own signal in the block.
        """
        data = self.data
        leading = np.argsort(-np.abs(data.score), axis=1)[:, :_LEADING_VARIANT_COUNT]
        inflation = np.maximum(np.square(data.score).sum(axis=1) / data.diagonal.sum(axis=1).clip(1e-6), 1)
        result = np.empty((2, len(leading), len(leading)))
        for s, columns in enumerate(leading):
            weights = data.score[s, columns] - data.score[s, columns].clip(-2, 2)
            precision = (
                data.precision[data.row_index[:, columns, None], columns] * block_sampler.PRECISION_UNIT
            )
            result[:, s] = data.score[:, columns] @ weights, inflation * (precision @ weights @ weights)
        return result

    def run_iteration(
        self, prior: JointPrior, weights: np.ndarray, seed: int, is_burn_in: bool
    ) -> np.ndarray:
        """Run an iteration's sweeps, and return the expected number of effects at each variant."""
        counts = np.zeros(len(self.variant_indices), np.float32)
        self._effect_count = block_sampler.run_sweeps(
            self.data,
            prior.build_block_prior(weights[self.variant_indices], self.log_heterozygosity),
            self._effects,
            self._effect_count,
            _SWEEP_COUNT,
            seed,
            counts,
            _NO_MOMENTS if is_burn_in else self.moments,
        )
        return counts


def _select_columns(study: LdStudy, indices: np.ndarray) -> np.ndarray:
    """Return which of a block's `indices` are in the study's reference; none if no z-score is observed there."""
    columns = np.flatnonzero(study.is_in_reference[indices])
    return columns if study.sample_fraction[indices[columns]].any() else columns[:0]


@compile_kernel
def _scatter_columns(source: np.ndarray, columns: np.ndarray, destination: np.ndarray) -> None:
    """Set `destination[:, columns] = source`, several times faster than NumPy does."""
    for i in range(len(source)):
        for k in range(len(columns)):
            destination[i, columns[k]] = source[i, k]


def split_into_batches(
    blocks: Sequence[np.ndarray], studies: Sequence[LdStudy], rng: np.random.Generator
) -> tuple[list[np.ndarray], int]:
    """Return the block indices of each batch in the order of fitting, and the bytes of LD of the largest."""
    sizes = np.array(
        [2 * len(block) * sum(len(_select_columns(study, block)) for study in studies) for block in blocks]
    )
    order = rng.permutation(np.flatnonzero(sizes))
    batch_count = min(-(-sizes.sum() // MAX_BATCH_BYTES), len(order))
    batches = [np.sort(order[i::batch_count]) for i in range(batch_count)]
    return batches, max((int(sizes[batch].sum()) for batch in batches), default=0)


def count_steps(batches: Sequence[np.ndarray]) -> int:
    """Return how often `fit_joint_model` calls `on_progress`: for each block, and each epoch of a batch."""
    return sum(len(batch) + _BURN_IN_EPOCHS + _SAMPLING_EPOCHS for batch in batches)


def fit_joint_model(
    studies: Sequence[LdStudy],
    heterozygosity: np.ndarray,
    blocks: Sequence[np.ndarray],
    batches: Sequence[np.ndarray],
    enrichment: EnrichmentModel | None,
    summarize_other_evidence: Callable[[EnrichmentModel], Evidence],
    rng: np.random.Generator,
    map_function: MapFunction,
    on_progress: Callable[[], None],
) -> list[StudyFit]:
    """Return each study's posterior, and update `enrichment` in place.

    `heterozygosity` is the cohort's. `blocks` has the variant indices of each LD block, and `batches` comes from
    `split_into_batches`. `summarize_other_evidence` returns what other sources say of the current `enrichment`.
    """
    moments = np.zeros((len(studies), 3, len(heterozygosity)), np.float32)
    fits = [StudyFit(GwasPosterior(*study_moments)) for study_moments in moments]
    prior: JointPrior | None = None
    earlier_evidence: Evidence | None = None
    unit_weights = np.ones(len(heterozygosity), np.float32)

    def create_block(index: int) -> _Block:
        block = _Block(blocks[index], studies, heterozygosity)
        on_progress()
        return block

    for batch in batches:
        states = list(map_function(create_block, batch))
        prior = prior or _create_prior(states, studies)
        variant_indices = np.concatenate([state.variant_indices for state in states])
        for epoch in range(_BURN_IN_EPOCHS + _SAMPLING_EPOCHS):
            weights = enrichment.weights if enrichment else unit_weights
            counts = np.zeros(len(variant_indices), np.float32)
            for _ in range(_EPOCH_ITERATIONS):
                counts += _run_iteration(states, prior, weights, epoch < _BURN_IN_EPOCHS, rng, map_function)
            counts /= _EPOCH_ITERATIONS
            if enrichment:
                if epoch % _OTHER_EVIDENCE_INTERVAL == 0:
                    other_evidence = summarize_other_evidence(enrichment)
                prior_counts = weights[variant_indices] * (counts.sum() / weights[variant_indices].sum())
                evidence = enrichment.summarize_evidence(variant_indices, counts, prior_counts)
                evidence = evidence + earlier_evidence if earlier_evidence else evidence
                enrichment.update(evidence + other_evidence)
            on_progress()
        earlier_evidence = evidence if enrichment else None
        for index, state in zip(batch, states, strict=True):
            moments[:, :, state.variant_indices] = state.moments.swapaxes(0, 1) / (
                _SAMPLING_EPOCHS * _EPOCH_ITERATIONS
            )
            for s, diagnostics in state.diagnostics.items():
                fits[s].block_diagnostics[index] = diagnostics
                fits[s].is_linked = s in prior.linked
        states.clear()  # before the next batch allocates its LD
    # A very strong signal may be the sum of several effects at one variant.
    np.minimum(moments[:, 0], 1, out=moments[:, 0])
    return fits


def _run_iteration(
    states: list[_Block],
    prior: JointPrior,
    weights: np.ndarray,
    is_burn_in: bool,
    rng: np.random.Generator,
    map_function: MapFunction,
) -> np.ndarray:
    """Sample every block and then the hyperparameters. Return the expected number of effects at each variant."""
    seeds = rng.integers(2**32, size=len(states)).tolist()
    counts = np.concatenate(
        list(
            map_function(
                lambda i: states[i].run_iteration(prior, weights, seeds[i], is_burn_in), range(len(states))
            )
        )
    )
    block_effects = [state.effects for state in states]
    effects = Effects(*map(np.concatenate, zip(*block_effects, strict=True)))
    prior.draw_rates(effects.component, sum(weights[state.variant_indices].sum() for state in states), rng)
    pairs = list(zip(states, block_effects, strict=True))
    prior.draw_parameters(
        effects,
        np.hstack([state.data.diagonal[:, each.variant] for state, each in pairs]),
        np.hstack([state.log_heterozygosity[:, each.variant] for state, each in pairs]),
        rng,
    )
    return counts


def _create_prior(states: list[_Block], studies: Sequence[LdStudy]) -> JointPrior:
    """Estimate each study's signal and which studies to link, and return the initial prior."""
    variant_count = sum(len(state.variant_indices) for state in states)
    chi2 = np.hstack([state.data.score**2 / state.data.diagonal.clip(0.05) for state in states])
    # Moment estimates may be negative. The floor is a twentieth of the smallest effect in each block.
    totals = np.maximum(
        sum(state.signal for state in states), np.maximum(chi2.max(axis=1), 0.1 * len(states))
    )
    # A later batch may hold a far stronger signal than `states` do.
    genome_maxima = [np.square(study.z[study.sample_fraction > 0]).max(initial=16.0) for study in studies]
    signals = [
        StudySignal(total / variant_count, float(maximum))
        for total, maximum in zip(totals, genome_maxima, strict=True)
    ]
    return JointPrior(signals, _select_linked_studies(states, np.argsort(-totals).tolist()))


def _select_linked_studies(states: list[_Block], order: list[int]) -> dict[int, float]:
    """Return the studies that share causal variants, each with the sign of its correlation with the first.

    The first is the earliest of `order` that has a partner: a study whose z-scores are correlated with its own,
    and whose sampling noise is independent of that of the studies already linked.
    """
    products, variances = np.sum([state.compute_score_products() for state in states], axis=0)
    link_z = products / np.sqrt(variances.clip(1e-12))
    signs = np.sign(np.hstack([state.noise for state in states]))
    # For normal variables, the mean product of the signs is (2/π) arcsin(correlation).
    noise_correlation = np.sin(np.pi / 2 * (signs @ signs.T) / (np.abs(signs) @ np.abs(signs).T).clip(1))
    for rank, first in enumerate(order):
        linked = {first: 1.0}
        for s in order[rank + 1 :]:
            is_independent = np.abs(noise_correlation[s, list(linked)]).max() < _MAX_NOISE_CORRELATION
            if is_independent and abs(link_z[first, s]) > _MIN_LINK_Z:
                linked[s] = float(np.sign(link_z[first, s]))
        if len(linked) > 1:
            return linked
    return {}
