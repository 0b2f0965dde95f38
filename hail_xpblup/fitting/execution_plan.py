"""Where and how a fit runs: the engine and the solver."""

import math
from dataclasses import dataclass

from ..arguments import check_choice
from ..errors import InputError
from ..genotypes.grm import int8
from ..runtime import resources, spark
from ..runtime.spark import ENGINES, should_read_on_spark
from ..stats.lmm import dense, matrix_free
from ..stats.mixture import active_set

SOLVERS = ("auto", "exact", "matrix-free")
MAX_CROSS_VALIDATION_SAMPLES = dense.MAX_SAMPLE_COUNT
_MAX_AUTO_EXACT_SAMPLES = 20_000  # beyond this, factorising V costs more than the whole matrix-free fit
_MIN_VARIANTS_PER_SAMPLE = 15  # from here, matrix-free passes cost more than that plus an int8 GRM
# Multiplication counts from which a driver with a few cores is slow enough to justify Spark's overhead.
_MIN_SPARK_GRM_OPERATIONS = 1e13
_MIN_SPARK_PASS_OPERATIONS = 1e11
_MAX_LOCKSTEP_TRAITS = 8  # beyond this, a pass costs nearly as much for each further trait
_ACTIVE_SET_MEMORY_FRACTION = 0.7  # of what XP-Bayes's other arrays leave


@dataclass
class ExecutionPlan:
    """The engine and solver of a fit, and the reason for that choice."""

    engine: str
    solver: str
    reason: str

    def __str__(self) -> str:
        return f"{self.solver} REML on the {self.engine} engine ({self.reason})"


def choose_grm_engine(engine: str, sample_count: int, variant_count: int) -> str:
    """Resolve `engine` to "local" or "spark" for computing a GRM."""
    check_choice("engine", engine, ENGINES)
    if engine != "auto":
        return engine
    is_slow_on_driver = spark.is_cluster() and sample_count**2 * variant_count >= _MIN_SPARK_GRM_OPERATIONS
    return "spark" if is_slow_on_driver or 4 * sample_count**2 > resources.get_available_memory() else "local"


def choose_execution_plan(
    engine: str,
    solver: str,
    shape: tuple[int, int],
    *,
    bits: int,
    class_count: int,
    fixed_effect_count: int,
    cached_grm_bytes: int = 0,
) -> ExecutionPlan:
    """Resolve `engine` and `solver` for a `shape` of (samples, variants). Raise if the fit is too large.

    `cached_grm_bytes` is the memory of the GRMs that are already on the driver.
    """
    check_choice("solver", solver, SOLVERS)
    sample_count, variant_count = shape
    available_bytes = resources.get_available_memory()
    exact_bytes = dense.estimate_memory_bytes(sample_count, class_count) - cached_grm_bytes
    if solver == "auto":
        is_quantized = (
            bits == 2
            and int8.should_quantize(sample_count, variant_count)
            and choose_grm_engine(engine, sample_count, variant_count) == "local"
        )
        is_exact_faster = sample_count <= _MAX_AUTO_EXACT_SAMPLES or (
            is_quantized
            and sample_count <= dense.MAX_SAMPLE_COUNT
            and variant_count >= _MIN_VARIANTS_PER_SAMPLE * sample_count
        )
        solver = "exact" if is_exact_faster and exact_bytes < 0.9 * available_bytes else "matrix-free"

    if solver == "exact":
        if sample_count > dense.MAX_SAMPLE_COUNT:
            raise InputError(
                f"Exact REML takes at most {dense.MAX_SAMPLE_COUNT:,} samples, not {sample_count:,}. Use solver='auto'."
            )
        resources.require_memory(
            exact_bytes, f"Exact REML on {sample_count:,} samples", "Use solver='auto', or a larger driver."
        )
        selected_engine = choose_grm_engine(engine, sample_count, variant_count)
    else:
        required_bytes = matrix_free.estimate_memory_bytes(
            sample_count, variant_count, class_count, fixed_effect_count
        )
        resources.require_memory(
            required_bytes, f"Matrix-free REML on {sample_count:,} samples", "Use a larger driver, or `thin`."
        )
        exceeds_driver = (
            sample_count * variant_count * bits / 8 > available_bytes - required_bytes
            or sample_count * variant_count >= _MIN_SPARK_PASS_OPERATIONS
        )
        selected_engine = (
            "spark" if should_read_on_spark(engine) and (engine == "spark" or exceeds_driver) else "local"
        )
    platform = "a cluster" if spark.is_cluster() else "one machine"
    return ExecutionPlan(
        selected_engine,
        solver,
        f"{sample_count:,} samples by {variant_count:,} variants, {platform}, {available_bytes / 1e9:.1f} GB free",
    )


def _estimate_sampler_bytes(
    shape: tuple[int, int], bits: int, group_count: int, chain_count: int
) -> tuple[int, float]:
    """Return the memory of XP-Bayes's arrays, and that to allow for each variant of its active set."""
    sample_count, variant_count = shape
    array_bytes = variant_count * (150 + 170 * group_count + chain_count * (80 + 4 * group_count))
    return array_bytes + sample_count * 2_000, sample_count * bits / 8 / _ACTIVE_SET_MEMORY_FRACTION


def count_lockstep_traits(
    engine: str, shape: tuple[int, int], bits: int, group_count: int, chain_count: int
) -> int:
    """Return the number of XP-Bayes fits that share each pass on Spark: as many as keep their whole active sets."""
    capacity = min(shape[1], active_set.MAX_CAPACITY)
    if choose_sampler_plan(engine, shape, capacity).engine != "spark":
        return 1
    array_bytes, bytes_per_variant = _estimate_sampler_bytes(shape, bits, group_count, chain_count)
    count = resources.get_available_memory() // (2 * array_bytes + capacity * bytes_per_variant)
    return int(min(max(count, 1), _MAX_LOCKSTEP_TRAITS))


def require_sampler_memory(
    shape: tuple[int, int], bits: int, group_count: int, chain_count: int, capacity: float, remedy: str
) -> None:
    """Raise with `remedy` if the driver cannot hold XP-Bayes's arrays and an active set of `capacity` variants."""
    array_bytes, bytes_per_variant = _estimate_sampler_bytes(shape, bits, group_count, chain_count)
    required_bytes = array_bytes + capacity * bytes_per_variant * _ACTIVE_SET_MEMORY_FRACTION
    resources.require_memory(int(required_bytes), f"XP-Bayes on {shape[0]:,} samples", remedy)


def choose_capacity(shape: tuple[int, int], bits: int, group_count: int, chain_count: int) -> int:
    """Return the number of variants whose genotypes XP-Bayes holds on the driver. Raise if memory is insufficient.

    `shape` is (samples, variants), and `group_count` is the number of GWAS and classes.
    """
    variant_count = shape[1]
    array_bytes, bytes_per_variant = _estimate_sampler_bytes(shape, bits, group_count, chain_count)
    min_capacity = (
        min(variant_count, active_set.MIN_CAPACITY) / _ACTIVE_SET_MEMORY_FRACTION
    )  # with its margin
    require_sampler_memory(
        shape, bits, group_count, chain_count, min_capacity, "Use `thin`, or a larger driver."
    )
    capacity = min(variant_count, active_set.MAX_CAPACITY)
    affordable_count = (resources.get_available_memory() - array_bytes) / bytes_per_variant
    if affordable_count >= capacity:
        return capacity
    # Coarse steps keep small changes in the free memory from changing the model.
    step_count = int(2 * math.log2(max(affordable_count / active_set.MIN_CAPACITY, 1)))
    return min(int(active_set.MIN_CAPACITY * 2 ** (step_count / 2)), capacity)


def choose_sampler_plan(engine: str, shape: tuple[int, int], capacity: int) -> ExecutionPlan:
    """Resolve `engine` for XP-Bayes's passes over genotypes of `shape`, of which the driver holds `capacity`."""
    sample_count, variant_count = shape
    is_memory_limited = capacity < min(variant_count, active_set.MAX_CAPACITY)
    is_large = is_memory_limited or (
        capacity < variant_count and sample_count * variant_count >= _MIN_SPARK_PASS_OPERATIONS
    )
    reason = f"{sample_count:,} samples by {variant_count:,} variants"
    if capacity < variant_count:
        reason += f", {capacity:,} at a time" + (
            ", as the driver's memory allows" if is_memory_limited else ""
        )
    is_spark = should_read_on_spark(engine) and (engine == "spark" or is_large)
    return ExecutionPlan("spark" if is_spark else "local", "gibbs", reason)
