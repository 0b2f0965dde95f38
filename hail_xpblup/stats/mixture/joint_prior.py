"""The hyperparameters of the joint GWAS model, and their draws given the effects of all LD blocks."""

from dataclasses import dataclass

import numpy as np

from . import block_sampler
from .block_sampler import BlockData, BlockPrior, Effects
from .chain import build_variance_grid

_MIN_VARIANCE = 2.0  # of an effect on the z-score scale
_RATE_PRIOR_SHAPE = 0.5
_SPECIFIC_FRACTION = 0.1  # of a linked study's signal, a priori
_MAX_EFFECTS_PER_DRAW = 5_000
_METROPOLIS_PASSES = 3
_PRIOR_ANGLE = 1.75  # gives two studies' effects a correlation of 0.89
# `JointPrior.parameters` has two exponents, and then for each linked study the log of its effects' scale and
# an angle, whose tanh is their correlation with the common factor.
_STUDY_POWER, _COHORT_POWER, _FIRST_STUDY_PARAMETER = 0, 1, 2


@dataclass
class StudySignal:
    """Moment estimates from one study's z-scores, which set its variance grid and initial rates."""

    total: float  # the sum of its squared effects, per variant of the model
    maximum: float  # its largest χ²


class JointPrior:
    """A mixture of effects that the linked studies have in common, and of effects specific to each study.

    `signs` maps the linked studies, none or at least two indices of `signals`, to the sign of their correlation
    with the first, which sets the scale of the common effects. An effect's variance is proportional to a power
    of the heterozygosity in the study, times a power of that in the cohort.
    """

    def __init__(self, signals: list[StudySignal], signs: dict[int, float]) -> None:
        self.linked = linked = list(signs)
        owners, variances, rates = [], [], []
        for owner in [*([-1] if linked else []), *range(len(signals))]:
            signal = signals[linked[0] if owner < 0 else owner]
            grid = build_variance_grid(_MIN_VARIANCE, signal.maximum)
            fraction = _SPECIFIC_FRACTION if owner in linked else 1.0
            owners += [owner] * len(grid)
            variances.append(grid)
            rates.append(fraction * signal.total / grid / len(grid))
        self.owner = np.array(owners)  # the study of each component, or −1 for the linked studies
        self.variance, self.rate = np.concatenate(variances), np.concatenate(rates)
        self._rate_prior_mean, self._study_count = self.rate.copy(), len(signals)
        log_scales = [np.log(signals[s].total / signals[linked[0]].total) / 2 for s in linked]
        angles = _PRIOR_ANGLE * np.array(list(signs.values()))
        self._parameter_mean = np.array([0.6, 0.0, *np.column_stack([log_scales, angles]).ravel()])
        self._parameter_deviation = np.array([0.3, 0.15, *[1.0, 0.6] * len(linked)])
        self.parameters = self._parameter_mean.copy()
        self._components = self._compute_components(self.parameters)

    def _compute_components(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the loadings and the specific variances, each with shape (components, studies)."""
        is_owner = self.owner[:, None] == np.arange(self._study_count)
        loading, specific_variance = np.zeros(is_owner.shape), is_owner * self.variance[:, None]
        log_scale, angle = parameters[_FIRST_STUDY_PARAMETER:].reshape(-1, 2).T
        common = np.ix_(self.owner < 0, self.linked)
        deviation = np.outer(np.sqrt(self.variance[self.owner < 0]), np.exp(log_scale))
        loading[common], specific_variance[common] = (
            deviation * np.tanh(angle),
            (deviation / np.cosh(angle)) ** 2,
        )
        return loading.astype(np.float32), specific_variance.astype(np.float32)

    def build_block_prior(
        self, weight: np.ndarray, log_heterozygosity: np.ndarray, parameters: np.ndarray | None = None
    ) -> BlockPrior:
        """Return the prior of some variants, at the current `parameters` by default.

        `log_heterozygosity` is centered, with shape (studies + 1, variants). Its last row is the cohort's.
        """
        components = self._components if parameters is None else self._compute_components(parameters)
        powers = (self.parameters if parameters is None else parameters)[:_FIRST_STUDY_PARAMETER] / 2
        log_scale = float(powers[_STUDY_POWER]) * log_heterozygosity[:-1]
        log_scale += float(powers[_COHORT_POWER]) * log_heterozygosity[-1]
        return BlockPrior(weight, np.exp(log_scale), self.rate, *components)

    def draw_rates(self, components: np.ndarray, total_weight: float, rng: np.random.Generator) -> None:
        """Draw the rates, given the component of every effect among variants whose weights sum to `total_weight`."""
        counts = np.bincount(components, minlength=len(self.rate))
        self.rate = rng.gamma(_RATE_PRIOR_SHAPE + counts) / (
            total_weight + _RATE_PRIOR_SHAPE / self._rate_prior_mean
        )

    def draw_parameters(
        self, effects: Effects, diagonal: np.ndarray, log_heterozygosity: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Update `parameters` by Metropolis steps, with each effect's value integrated out given the others'.

        The columns of `diagonal` and `log_heterozygosity` are the variants of `effects`.
        """
        subset = rng.permutation(len(effects.component))[:_MAX_EFFECTS_PER_DRAW]
        components, log_heterozygosity = effects.component[subset], log_heterozygosity.take(subset, axis=1)
        diagonal, scores = diagonal.take(subset, axis=1), effects.score[subset]
        data = BlockData(np.empty((0, 0), np.int16), np.empty((0, 0), np.int32), diagonal, diagonal)

        def compute_log_density(parameters: np.ndarray) -> float:
            prior = self.build_block_prior(diagonal[0], log_heterozygosity, parameters)
            standardized = (parameters - self._parameter_mean) / self._parameter_deviation
            log_likelihood = block_sampler.sum_log_bayes_factors(data, prior, components, scores)
            return log_likelihood - standardized @ standardized / 2

        log_density = compute_log_density(self.parameters)
        free_indices = [i for i in range(len(self.parameters)) if i != _FIRST_STUDY_PARAMETER]
        for i in free_indices * _METROPOLIS_PASSES:
            proposal = self.parameters.copy()
            proposal[i] += self._parameter_deviation[i] * rng.standard_normal() * 0.03 ** rng.random()
            proposal_log_density = compute_log_density(proposal)
            if rng.standard_exponential() > log_density - proposal_log_density:
                self.parameters, log_density = proposal, proposal_log_density
        self._components = self._compute_components(self.parameters)
