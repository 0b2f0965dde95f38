"""The parameters of a simulated trait, and the six named scenarios."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scenario:
    """The field names are public: they are keyword arguments of `simulate`."""

    n_causal: int = 200  # in each population
    heritability: float = 0.7
    delta: float = 1.0  # the fraction of the causal variants that both populations have
    effect_correlation: float = 0.7  # between the populations, at shared causal variants
    n_auxiliary: int = 16_000  # the sample size of the auxiliary GWAS
    causal_typed: bool = True  # whether the causal variants are genotyped
    degrees_of_freedom: float | None = None  # of t-distributed effects; None for normal ones
    alpha: float = -1.0  # the variance of a per-allele effect is proportional to [2f(1 − f)]^α

    @property
    def n_shared(self) -> int:
        return round(self.delta * self.n_causal)


SCENARIOS = {
    "shared": Scenario(),
    "half": Scenario(delta=0.5),
    "disjoint": Scenario(delta=0.0),
    "untyped": Scenario(causal_typed=False),
    "polygenic": Scenario(n_causal=2_000, heritability=0.4, effect_correlation=0.9, n_auxiliary=80_000),
    "heavy_tailed": Scenario(
        n_causal=1_000,
        heritability=0.5,
        effect_correlation=0.8,
        n_auxiliary=40_000,
        degrees_of_freedom=3,
        alpha=-0.25,
    ),
}
