"""Run the target cohort's chains in lockstep until the score converges, with a state that can be saved."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from ...errors import ConvergenceError
from ..lmm.matrix_free import GenotypeOperator
from ..regression import project_out
from . import active_set
from .chain import MapFunction, MixturePrior
from .kernels import NULL, Likelihood
from .target import TargetChain, TargetData

BURN_IN_ITERATIONS = 15
_ITERATIONS_PER_EPOCH = 5  # with one active set
_ITERATIONS_PER_CHECK = 10
# The Monte Carlo fraction of the score's variance, and so the fraction of R² lost. Sampling stops at the first;
# ending above the second is an error.
_SCORE_ERROR_TOLERANCE, _MAX_SCORE_ERROR = 0.01, 0.25
_MIN_EXPLAINED_VARIANCE = 0.02  # the floor of that fraction's denominator, for scores that explain little
_SEGMENT_COUNT = 500


class SamplerGenotypes(GenotypeOperator, Protocol):
    """Z, with the two further operations that the sampler needs."""

    def to_reproducible(self) -> GenotypeOperator:
        """Return Z with products that do not depend on the order of summation."""

    def load_variants(self, variant_indices: np.ndarray) -> Callable[[np.ndarray], Likelihood]:
        """Bring `variant_indices` to the driver. Return a function that pairs them with a residual."""


class Sampler:
    """The chains of one fit, which share each pass over `genotypes` and an active set of about `capacity` variants.

    `principal_components` has shape (samples, components).
    """

    def __init__(
        self,
        target: TargetData,
        prior: MixturePrior,
        genotypes: SamplerGenotypes,
        principal_components: np.ndarray,
        capacity: int,
        chain_count: int,
        seed: int,
        map_function: MapFunction,
    ) -> None:
        self.target, self.prior, self.genotypes, self.capacity = target, prior, genotypes, capacity
        self.pc_basis, self.seed, self._map = np.linalg.qr(principal_components)[0], seed, map_function
        self.chains = [
            TargetChain(target, prior, np.random.default_rng(chain_seed))
            for chain_seed in np.random.SeedSequence(seed).spawn(chain_count)
        ]
        self.iteration_count = 0  # including burn-in
        self.score_error = np.inf
        self.polygenic_residuals = np.empty((len(target.y), 0))  # of each chain's last draw, after `run`
        self.has_active_set = capacity < genotypes.shape[1]
        # The inclusion probabilities of `active_set.compute_active_probability`.
        self._screening_probabilities = np.zeros((2, genotypes.shape[1] * self.has_active_set), np.float32)

    def run(self, max_iterations: int, on_iteration: Callable[[], None]) -> None:
        """Sample until convergence, or for `max_iterations` after burn-in. `on_iteration` may save the state."""
        last_iteration, is_loaded = BURN_IN_ITERATIONS + max_iterations, False
        if self.has_active_set and not self.iteration_count:
            self._screen_variants()
        while not self.is_converged() and self.iteration_count < last_iteration:
            if self.has_active_set and self.iteration_count % _ITERATIONS_PER_EPOCH == 0:
                self._draw_active_sets()
                is_loaded = False
            if not is_loaded:
                self._load_active_variants()
                is_loaded = True
            self._run_iteration(is_last=self.iteration_count + 1 == last_iteration)
            on_iteration()
        if not is_loaded:  # the restored state was final
            self._load_active_variants()
        self.polygenic_residuals = np.column_stack(
            [chain.compute_polygenic_residual() for chain in self.chains]
        )
        self._unload_variants()
        if not self.score_error <= _MAX_SCORE_ERROR:
            raise ConvergenceError(
                f"XP-Bayes did not converge in {max_iterations} MCMC iterations: the Monte Carlo error is "
                f"{self.score_error:.0%} of the score's variance, and the maximum is {_MAX_SCORE_ERROR:.0%}. "
                "Increase max_iterations or n_chains."
            )

    def is_converged(self) -> bool:
        return self.score_error <= _SCORE_ERROR_TOLERANCE

    def estimate_final_iteration(self, max_iterations: int) -> int:
        """Return the expected `iteration_count` at convergence. The score error falls as 1 / iterations."""
        sampled_count = max(self.iteration_count - BURN_IN_ITERATIONS, 0)
        checked_count = sampled_count - sampled_count % _ITERATIONS_PER_CHECK
        required_count = checked_count * self.score_error / _SCORE_ERROR_TOLERANCE if checked_count else 1
        check_count = np.ceil(max(sampled_count, required_count) / _ITERATIONS_PER_CHECK)
        return BURN_IN_ITERATIONS + int(min(max_iterations, check_count * _ITERATIONS_PER_CHECK))

    def _run_iteration(self, is_last: bool) -> None:
        """Run one iteration of every chain, so that an interrupt waits for at most one, and any passes after it."""
        is_burn_in = self.iteration_count < BURN_IN_ITERATIONS
        list(self._map(lambda chain: chain.run_iteration(is_burn_in), self.chains))
        self.iteration_count += 1
        if self.has_active_set and (is_last or self.iteration_count % _ITERATIONS_PER_EPOCH == 0):
            self._screen_variants()
        if is_last or (not is_burn_in and self.chains[0].iteration_count % _ITERATIONS_PER_CHECK == 0):
            self.score_error = self._estimate_score_error()

    def _screen_variants(self) -> None:
        """Evaluate every variant against each chain's residual, in one pass."""
        is_burn_in = self.iteration_count <= BURN_IN_ITERATIONS
        residuals = np.column_stack([chain.residual for chain in self.chains])
        products = self.genotypes.to_reproducible().multiply_transposed(residuals)

        def screen_chain(index: int) -> np.ndarray:
            return self.chains[index].screen_variants(np.ascontiguousarray(products[:, index]), is_burn_in)

        probability = sum(self._map(screen_chain, range(len(self.chains)))) / len(self.chains)
        if not self.iteration_count:
            self._screening_probabilities[:] = probability
        elif is_burn_in:
            conditional = self._screening_probabilities[1]
            conditional += (probability - conditional) / (self.iteration_count // _ITERATIONS_PER_EPOCH)

    def _draw_active_sets(self) -> None:
        """Draw the chains' active sets. They share the draw of null variants, which keeps their union small."""
        variants = self.prior.variants
        probability = active_set.compute_active_probability(
            self.capacity, variants.odds_weight[:, 0], *self._screening_probabilities
        )
        probability[variants.background_odds > 0] = 1
        rng = np.random.default_rng([self.seed, 2, self.iteration_count])
        is_drawn = rng.random(len(probability)) < probability
        for chain in self.chains:
            chain.active_indices = np.flatnonzero(is_drawn | (chain.state.component != NULL))
            chain.active_probability = probability

    def _load_active_variants(self) -> None:
        self._unload_variants()
        is_active = np.zeros(self.genotypes.shape[1], bool)
        for chain in self.chains:
            is_active[chain.active_indices] = True
        create_likelihood = self.genotypes.load_variants(np.flatnonzero(is_active))
        for chain in self.chains:
            chain.likelihood = create_likelihood(chain.residual)

    def _unload_variants(self) -> None:
        for chain in self.chains:
            chain.likelihood = ()

    def _estimate_score_error(self) -> float:
        """Estimate the Monte Carlo fraction of the pooled score's variance in new samples.

        Every chain fits the training samples, so their scores there agree too well. Flipping the sign of a
        random half of the genome's segments gives pseudo test samples with the same local LD. Population
        structure spans the segments, so the scores are left unchanged along the principal components.
        """
        target, variant_count = self.target, self.genotypes.shape[1]
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), _SEGMENT_COUNT)
        segment = np.arange(variant_count) // max(-(-variant_count // _SEGMENT_COUNT), 100)
        effects = np.column_stack([chain.compute_mean_effects() for chain in self.chains])
        scores, flipped_scores = np.hsplit(
            self.genotypes.multiply(np.hstack([effects, effects * signs[segment, None]])), 2
        )
        pseudo_test_scores = project_out(
            target.basis, scores + project_out(self.pc_basis, flipped_scores - scores)
        )
        monte_carlo_variance = pseudo_test_scores.var(axis=1, ddof=1).mean() / len(self.chains)
        pooled_scores = np.mean([chain.genetic_value_sum / chain.iteration_count for chain in self.chains], 0)
        score_variance = approximate_held_out_scores(pooled_scores, target.y - pooled_scores).var()
        return float(monte_carlo_variance / max(score_variance, _MIN_EXPLAINED_VARIANCE))

    def get_state(self) -> dict[str, np.ndarray]:
        """Return all that `set_state` needs to continue with the same draws."""
        state = {
            "iteration_count": np.array(self.iteration_count),
            "score_error": np.array(self.score_error),
            "screening_probabilities": self._screening_probabilities,
            "active_probability": self.chains[0].active_probability,
        }
        for index, chain in enumerate(self.chains):
            state |= {f"{index}.{name}": value for name, value in chain.get_state().items()}
        return state

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Restore the result of `get_state`, from a sampler with the same arguments."""
        self.iteration_count, self.score_error = int(state["iteration_count"]), float(state["score_error"])
        self._screening_probabilities = state["screening_probabilities"]
        active_probability = state["active_probability"]
        for index, chain in enumerate(self.chains):
            prefix = f"{index}."
            chain.set_state({key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)})
            chain.active_probability = active_probability


def approximate_held_out_scores(scores: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Approximate leave-one-out scores from in-sample `scores` and their residuals `errors`, both (samples,).

    Leaving a sample out subtracts a multiple of its residual from its score. The multiple is chosen to make
    scores and residuals uncorrelated, as they are for a posterior mean in new samples.
    """
    return scores - errors * (scores @ errors) / (errors @ errors)
