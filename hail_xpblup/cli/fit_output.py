"""What `fit` writes and prints."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from ..model.directory import get_directory_names, write_model_directory
from ..model.table import Model

logger = logging.getLogger(__name__)


def write_models(models: Mapping[str, Model], path: str, overwrite: bool) -> None:
    """Write a single model in `path` itself, or several in subdirectories, and print their estimates."""
    write_model_directory(models if len(models) > 1 else next(iter(models.values())), path, overwrite)
    for model in models.values():
        print(_format_estimates(model.metadata))
    directory = path.removeprefix("file://") + ("/TRAIT" if len(models) > 1 else "")
    logger.info(f"wrote {directory}: give it to `score --model`, and see report.html in it")


def write_finished_models(
    models: Mapping[str, Model], traits: Iterable[str], path: str, overwrite: bool
) -> None:
    """Write the `models` of some of `traits` one by one, so that earlier models of the others are not replaced."""
    directory_names = get_directory_names(traits)
    for name, model in models.items():
        write_models({name: model}, f"{path}/{directory_names[name]}", overwrite)


def _format_estimates(metadata: Mapping[str, Any]) -> str:
    """Return a table of a model's variance components and heritability, and the relevance of each GWAS."""
    rows = {f"variance: {name}": value for name, value in metadata["variance_components"].items()}
    rows["heritability"] = metadata["heritability"]["total"]
    if "liability" in metadata:
        rows["heritability of liability"] = metadata["liability"]["heritability"]
    lines = [
        f"{name:<26}{value['estimate']:>12.5g}{value['standard_error']:>12.5g}"
        for name, value in rows.items()
    ]
    for name, study in metadata.get("mixture", {}).get("studies", {}).items():
        lines.append(f"{f'relevance (0 to 1): {name}':<26}{study['trust']:>12.2f}")
    return "\n".join([f"{metadata['trait']:<26}{'estimate':>12}{'s.e.':>12}", *lines])
