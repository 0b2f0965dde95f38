"""A trait in two populations, and a GWAS of it in the auxiliary one."""

import os
from typing import Any

from ..arguments import check_integer
from ..errors import InputError
from ..simulation.genome import SimulatedGenome
from ..simulation.study import Study
from ..simulation.trait import build_scenario, simulate_study
from .simulated_genome import simulate_genome


def simulate(
    scenario: str = "shared",
    *,
    genome: SimulatedGenome | str | os.PathLike[str] | None = None,
    seed: int = 0,
    **changes: Any,
) -> Study:
    """Simulate a trait in a target and an auxiliary population, and a GWAS of it in the auxiliary one.

    Examples
    --------
    >>> genome = xp.simulate_genome("genome")
    >>> study = xp.simulate("half", genome=genome, seed=1, heritability=0.5)
    >>> effects = xp.xpblup(y=study.training.y, x=study.training.x, sumstats=study.sumstats)
    >>> scores = xp.score(study.test.x, effects)

    Notes
    -----
    Each population has `n_causal` causal variants, of which the fraction `delta` is common to both. Their
    effects are normal, or t with `degrees_of_freedom`, and correlated between the populations where shared.
    Per allele their variance is proportional to [2f(1 − f)]^`alpha`. The trait has variance 1. The z-scores
    of the GWAS are drawn region by region from N(√N·Rb, R), where R is the LD in the genome's panel of
    Europeans.

    Genotypes take minutes and a trait about a second, so give many studies one `genome`. Scenarios with
    the same seed that differ only in `delta`, `effect_correlation`, `n_auxiliary` or `causal_typed` have the
    same trait in the target population.

    Parameters
    ----------
    scenario
        "shared" has 200 causal variants, a heritability of 0.7, δ = 1, effects correlated at 0.7 and a
        GWAS of 16,000. "half" has δ = 0.5, "disjoint" δ = 0, and "untyped" lacks the causal variants.
        "polygenic" has 2,000 causal variants, a heritability of 0.4, a correlation of 0.9 and a GWAS of 80,000.
        "heavy_tailed" has 1,000, 0.5, 0.8 and 40,000, with 3 degrees of freedom and α = −0.25. The others have
        normal effects and α = −1.
    genome
        The result of `simulate_genome`, or its path. By default a new one, of that function's default size.
    seed
        Random seed for the effects, the environment and the GWAS, and for a new genome.
    **changes
        Overrides of the scenario: `n_causal`, `heritability`, `delta`, `effect_correlation`, `n_auxiliary`,
        `degrees_of_freedom`, `alpha`, and `causal_typed`, which if false removes both populations' causal
        variants from the genotypes and the GWAS.

    Returns
    -------
    A `Study`, with the `training` and `test` samples, the GWAS as `sumstats`, and the true `effects`.
    """
    settings, seed = build_scenario(scenario, changes), check_integer("seed", seed, 0)
    if isinstance(genome, str | os.PathLike):
        genome = SimulatedGenome(genome)
    elif genome is None:
        genome = simulate_genome(seed=seed)
    elif not isinstance(genome, SimulatedGenome):
        raise InputError("genome must be the result of simulate_genome, or the path that it wrote.")
    return simulate_study(genome, settings, seed)
