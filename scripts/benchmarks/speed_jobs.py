"""The subprocesses of benchmark.py. Each prints its measurements as lines of JSON with the prefix "report"."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from hail_xpblup.runtime import progress


def print_report(**measurements: object) -> None:
    print(f"\nreport {json.dumps(measurements)}", flush=True)


def enable_stage_reports() -> None:
    """Patch `show_progress` to report the time of each outermost stage, and the operation count of REML."""
    active_stages: list[str] = []
    show_progress = progress.show_progress

    @contextmanager
    def time_stage(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
        start = time.monotonic()
        active_stages.append(description)
        with (
            show_progress(description, total) as advance,
            _count_lapack_operations(description == "REML") as operations,
        ):
            yield advance
        active_stages.pop()
        if not active_stages:
            print_report(
                stage=description, seconds=time.monotonic() - start, total=total, flop=sum(operations)
            )

    progress.show_progress = time_stage


@contextmanager
def _count_lapack_operations(is_enabled: bool) -> Iterator[list[float]]:
    """Yield a list that receives the operation count of each LAPACK factorization and inversion."""
    operations: list[float] = []
    if not is_enabled:
        yield operations
        return
    from hail_xpblup.stats.lmm import dense

    def get_counted_routine(name: str, arrays: tuple) -> Callable[..., tuple]:
        operations.append({"potrf": 1 / 3, "potri": 2 / 3}.get(name, 0) * len(arrays[0]) ** 3)
        return get_lapack_funcs(name, arrays)

    get_lapack_funcs, dense.get_lapack_funcs = dense.get_lapack_funcs, get_counted_routine
    yield operations
    dense.get_lapack_funcs = get_lapack_funcs


def run_cli(*arguments: str) -> None:
    """Run `hail-xpblup` in this process, with stage reports."""
    from hail_xpblup.cli.main import main

    enable_stage_reports()
    sys.argv[1:] = arguments
    main()


def measure_peak_rates() -> None:
    """Report the peak arithmetic and memory rates with all threads, and fill Numba's cache."""
    import numpy as np

    from hail_xpblup.genotypes.grm import int8
    from hail_xpblup.genotypes.packed import encoding
    from hail_xpblup.genotypes.packed.local_store import LocalStore
    from hail_xpblup.runtime.resources import get_thread_count, map_in_threads

    def measure_rate(operation_count: float, function: Callable[[], object]) -> float:
        def time_call() -> float:
            start = time.monotonic()
            function()
            return time.monotonic() - start

        return operation_count / min(time_call() for _ in range(4))

    rng, thread_count, rates = np.random.default_rng(0), get_thread_count(), {}
    for dtype in ("float32", "float64"):
        a, b = rng.random((2, 3_072, 3_072), dtype)
        rates[dtype] = measure_rate(2 * 3_072**3, partial(np.matmul, a, b))
    blocks = [np.ones(2**26, np.uint64) for _ in range(min(thread_count, 8))]
    rates["memory"] = measure_rate(
        2**29 * len(blocks), lambda: list(map_in_threads(np.bitwise_or.reduce, blocks))
    )

    store = LocalStore(encoding.pack_calls(rng.integers(0, 3, (8, 8))), encoding.PackedLayout(8, 2))
    store.run_variant_qc(encoding.VariantThresholds(0, 0))
    store.compute_grm(np.ones((8, 3)))
    for dtype in ("float32", "float64"):
        store.multiply_transposed(np.ones((8, 3), dtype), np.ones((8, 1)))
    if int8.IS_SUPPORTED:
        store.compute_quantized_grm(np.full(8, 0.5))
        # Two panels, which stay in the cache. The kernel computes three of their four tiles.
        panel_size, repeats = 2 * int8.PANEL_WIDTH, 2_000

        def multiply_panels(_: int) -> None:
            panels = rng.integers(0, 2**32, (2, 2, 1_025, int8.PANEL_WIDTH), np.uint32)
            total = np.zeros((panel_size, panel_size), np.float32)
            for _ in range(repeats):
                int8.add_products(panels, 1_024, max(int8.MAX_FACTOR_PRODUCT), 0, 1.0, total, 0, panel_size)

        operation_count = 2 * 3 * int8.PANEL_WIDTH**2 * 4_096 * repeats * thread_count
        rates["int8"] = measure_rate(
            operation_count, lambda: list(map_in_threads(multiply_panels, range(thread_count)))
        )
    print_report(**rates)


def _export_effects(output_directory: str) -> None:
    """Export the effects for comparison with the peers, and report the time to exclude."""
    import hail as hl

    start = time.monotonic()
    ht = hl.read_table(f"{output_directory}/effects.ht").key_by()
    ht.select(rsID=ht.rsid, effect_weight=hl.format("%.9e", ht.effect)).export(
        f"{output_directory}/effects.tsv"
    )
    print_report(untimed_seconds=time.monotonic() - start)


def fit_additional_trait(prefix: str, output_directory: str) -> None:
    """Time a fit and its write, with a new C1, on a cohort whose GRM an earlier fit has cached."""
    import harness

    import hail_xpblup as xp

    harness.start_hail(Path(output_directory))
    y, covariates = harness.read_phenotypes(prefix)
    cohort, c1 = xp.prepare(prefix), Path(f"{prefix}.c1").read_text().split()
    xp.xpblup(y + covariates.age / 10, cohort, classes={"c1": c1[::2]}, pcs=0).write(
        f"{output_directory}/first.ht"
    )
    enable_stage_reports()
    start = time.monotonic()
    xp.xpblup(y, cohort, covariates, classes={"c1": c1}, pcs=0).write(f"{output_directory}/effects.ht")
    print_report(timed_seconds=time.monotonic() - start)
    _export_effects(output_directory)


def fit_matrix_table(prefix: str, output_directory: str) -> None:
    import hail as hl
    import harness

    import hail_xpblup as xp

    enable_stage_reports()
    harness.start_hail(Path(output_directory))
    y, covariates = harness.read_phenotypes(prefix)
    mt = hl.read_matrix_table(f"{prefix}.mt")
    xp.xpblup(y, mt.GT, covariates, sumstats=xp.import_sumstats(f"{prefix}.gwas"), pcs=0).write(
        f"{output_directory}/effects.ht"
    )
    _export_effects(output_directory)


def export_plink(prefix: str, output_directory: str) -> None:
    import hail as hl
    import harness

    harness.start_hail(Path(output_directory))
    mt = hl.read_matrix_table(f"{prefix}.mt")
    hl.export_plink(mt, f"{output_directory}/exported", varid=mt.rsid)


def import_plink(prefix: str, output_directory: str) -> None:
    import harness

    harness.start_hail(Path(output_directory))
    harness.ensure_matrix_table(prefix)


if __name__ == "__main__":
    jobs = (run_cli, measure_peak_rates, fit_additional_trait, fit_matrix_table, export_plink, import_plink)
    {job.__name__: job for job in jobs}[sys.argv[1]](*sys.argv[2:])
