"""The report of a model."""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from ..evaluation.input_types import PcInput, TrainingInput
from ..evaluation.pipeline import evaluate_scores
from ..evaluation.result_table import collect_result
from ..evaluation.score_fields import list_scores
from ..evaluation.score_names import match_score, resolve_score_name
from ..genotypes.opening import GenotypeInput
from ..model.table import check_models, collect_effects, collect_metadata
from ..reporting.page import Report
from ..runtime import filesystem, output_kinds
from ..runtime.atomic_output import check_output, write_text
from ..runtime.lazy_hail import hl
from ..samples.sample_values import Covariates, SampleValues, ScoreInput, parse_covariates
from .scoring import score


def report(
    model: hl.Table,
    path: filesystem.PathLike | None = None,
    *,
    y: SampleValues | None = None,
    x: GenotypeInput | None = None,
    covariates: Covariates = (),
    scores: ScoreInput | None = None,
    score_name: str | None = None,
    pcs: PcInput = None,
    group: SampleValues | None = None,
    prevalence: float | None = None,
    training: TrainingInput = None,
    evaluation: hl.Table | None = None,
    overwrite: bool = False,
) -> Report:
    """Describe a model, and its accuracy in test samples, on one self-contained HTML page.

    Examples
    --------
    >>> xp.report(effects)  # shows in a notebook
    >>> xp.report(effects, "ldl.html", y=test.ldl, x=test.GT, covariates=[test.age, test.is_female])

    Notes
    -----
    The page has the variance components, the covariates, the locfdr fit, the threshold curve, the effects along
    the genome, the counts of variants and samples, and the provenance, as far as the model has them. It holds
    aggregates only, none of under 20 samples, and needs no network.

    Parameters
    ----------
    model
        The result of a fit or of `import_scoring_file`.
    path
        Where to write the page, if anywhere.
    y, x, covariates, pcs, group, prevalence, training
        The test samples, as for `evaluate`. They add the accuracy, the score's distribution by ancestry and, for
        a binary trait, odds ratios and the calibration of `risk`.
    scores
        As for `evaluate`, to compare several. By default, those of `model` in `x`, whose `risk` uses the
        `covariates` that have the names of the fit's.
    score_name
        Which of several `scores` is that of `model`, for the headline. By default, the one that `model` gives in `x`.
    evaluation
        The result of `evaluate`, instead of `y` and the other test data.
    overwrite
        Replace an earlier report at `path`.

    Returns
    -------
    A report, with the page as `html` and its plots as `figures`, a dict of Plotly figures.
    """
    check_models({"model": model})
    if y is None:
        test_data = (x, scores, pcs, group, prevalence, training, score_name if evaluation is None else None)
        if any(value is not None for value in test_data) or not isinstance(covariates, tuple) or covariates:
            raise InputError("Test data need the phenotype. Give y too.")
    elif evaluation is not None:
        raise InputError("Give y or evaluation, not both.")
    elif x is None and scores is None:
        raise InputError("To measure the accuracy, give the test genotypes as x, or their scores.")
    if path is not None:
        check_output(path, output_kinds.REPORT, overwrite=overwrite)

    metadata, result = collect_metadata(model), None
    if evaluation is not None:
        result = collect_result(evaluation)
        names = dict.fromkeys(row["model"] for row in result["accuracy"])
        score_name = resolve_score_name(list(names), score_name)
    elif y is not None:
        covariates = dict(parse_covariates(covariates))
        if scores is None:
            assert x is not None
            scores = score(x, model, covariates=_select_risk_covariates(covariates, metadata))
            x = x if pcs is None or isinstance(pcs, int) else None  # precomputed components need no genotypes
        named_scores = list_scores(scores)
        if score_name is None and len(named_scores) > 1 and x is not None:
            score_name = match_score(named_scores, score(x, model, score_only=True))
        score_name = resolve_score_name([name for name, _ in named_scores], score_name)
        result = evaluate_scores(
            y, scores, covariates, x=x, pcs=pcs, group=group, prevalence=prevalence, training=training
        )
    page = Report(metadata, collect_effects(model), result and {**result, "score_name": score_name})
    if path is not None:
        write_text(path, page.html, output_kinds.REPORT, overwrite=overwrite)
    return page


def _select_risk_covariates(
    covariates: Mapping[str, SampleValues], metadata: Mapping[str, Any]
) -> dict[str, SampleValues]:
    """Return the `covariates` that the model's risk has. The others only adjust the accuracy."""
    risk_model = metadata.get("calibration", {}).get("risk") or {}
    names = {effect["name"].casefold() for effect in risk_model.get("covariates", ())}
    return {name: values for name, values in covariates.items() if name.casefold() in names}
