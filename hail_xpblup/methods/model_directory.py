"""Saving fitted models."""

from collections.abc import Mapping

from ..errors import InputError
from ..model.directory import write_model_directory
from ..runtime.filesystem import PathLike
from ..runtime.lazy_hail import hl


def write_model(model: hl.Table | Mapping[str, hl.Table], path: PathLike, overwrite: bool = False) -> None:
    """Write a fitted model as a directory, like `hail-xpblup fit`.

    Examples
    --------
    >>> xp.write_model(effects, "ldl_model")
    >>> saved = hl.read_table("ldl_model/effects.ht")

    Notes
    -----
    The directory holds `effects.ht` (the Table), `effects.tsv` (a PGS Catalog scoring file), `ancestry.parquet`
    (the loadings of a calibrated model), `fit.json` (the globals) and `report.html`. It is written atomically.

    Parameters
    ----------
    model
        The result of a fit. Each model of a dict is written to a subdirectory named after its key.
    path
        The directory to create.
    overwrite
        If True, replace an earlier model directory. A directory that holds other files is never replaced.
    """
    models = list(model.values()) if isinstance(model, Mapping) else [model]
    if not models or not all(
        isinstance(ht, hl.Table)
        and {"locus", "alleles", "effect"} <= set(ht.row)
        and {"method", "trait"} <= set(ht.globals)
        for ht in models
    ):
        raise InputError(
            "model must be the result of a fit, with its globals, or a non-empty dict of them. "
            "Write an imported score with xp.export_scoring_file."
        )
    write_model_directory(model, path, overwrite)
