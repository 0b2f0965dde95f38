"""Utilities for the validation studies: starting Hail, and reading and scoring effects as arrays."""

import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import hail as hl
import numpy as np
import pandas as pd
import psutil
import typer

import hail_xpblup as xp
from hail_xpblup.genotypes.sources.stored import StoredGenotypes


@contextmanager
def start_hail(master: str | None = None) -> Iterator[None]:
    """Run Hail for the duration of the block, with its log and scratch files in a temporary directory."""
    spark_conf = {
        "spark.driver.memory": "6g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with tempfile.TemporaryDirectory() as directory:
        log = f"{directory}/hail.log"
        xp.init(master=master, quiet=True, log=log, tmp_dir=directory, spark_conf=spark_conf)
        yield


def read_cpu_seconds() -> float:
    """Return the CPU time of this process and Hail's JVM."""
    current_process = psutil.Process()
    return sum(
        sum(process.cpu_times()[:4])
        for process in [current_process, *current_process.children(recursive=True)]
    )


def parse_names(text: str, valid_names: Collection[str]) -> list[str]:
    """Split the comma-separated `text`, and reject any name that is not in `valid_names`."""
    names = list(filter(None, text.split(",")))
    if unknown := [name for name in names if name not in valid_names]:
        raise typer.BadParameter(f"{unknown[0]} is not one of {', '.join(valid_names)}.")
    return names


def align_effects(
    variants: pd.DataFrame, rsids: Iterable[str], effects: np.ndarray | pd.Series
) -> np.ndarray:
    """Return the `effects` of `rsids` in the order of `variants`, with 0 for every other variant."""
    values = np.asarray(effects, float)
    if not np.isfinite(values).all():
        raise ValueError("effects contains values that are not finite.")
    return variants["rsid"].map(dict(zip(rsids, values, strict=True))).fillna(0).to_numpy()


def collect_effects(variants: pd.DataFrame, model: hl.Table) -> np.ndarray:
    """Return the effects of `model` in the order of `variants`. An export is faster than `Table.collect`."""
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/effects.tsv"
        rows = model.key_by()
        rows.select("rsid", effect=hl.json(rows.effect)).export(f"file://{path}")
        table = pd.read_csv(path, sep="\t")
    return align_effects(variants, table["rsid"], table["effect"])


def compute_scores(x: StoredGenotypes, effects: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Return Σ effect × dosage for each sample, and for each column if `effects` is a matrix.

    `effects` has a row for each variant of `x.store`, including untyped variants, or for each index in `rows`.
    """
    store = x.store if rows is None else x.store.select_variants(rows)
    scores = store.multiply(np.tile(np.arange(3.0), (len(effects), 1)), effects.reshape(len(effects), -1))
    return scores if effects.ndim == 2 else scores[:, 0]
