"""hail-xpblup evaluate"""

import json
import os
import sys
from typing import TYPE_CHECKING, Annotated, Any

import hail_xpblup as xp

from ..errors import InputError
from ..runtime import defaults
from . import options, parsing
from .options import make_file_option, make_option
from .session import start_session

if TYPE_CHECKING:
    import pandas as pd

    from ..model.source import ModelInput


def evaluate(
    scores: Annotated[
        str, make_file_option("Output of `score`, with the columns s and score or score.NAME.")
    ],
    pheno: options.Pheno,
    trait: options.Trait = None,
    covar: options.Covar = None,
    covar_name: options.CovarNames = None,
    categorical: options.Categorical = None,
    genotypes: Annotated[
        list[str] | None,
        make_option("PATH", "Test genotypes, from which to compute principal components; repeatable."),
    ] = None,
    sample_file: options.SampleFile = None,
    pcs: Annotated[
        int | None,
        make_option(
            "K",
            f"Number of principal components.  [default: {defaults.EVALUATION_PC_COUNT}, or all of --pc-file]",
        ),
    ] = None,
    pc_file: Annotated[
        str | None, make_file_option("Precomputed principal components, instead of --genotypes.")
    ] = None,
    baseline: Annotated[
        list[str] | None, make_option("NAME", "Column of --pheno to evaluate as a score; repeatable.")
    ] = None,
    group: Annotated[
        str | None, make_option("NAME", "Column of --pheno by which to stratify the results.")
    ] = None,
    prevalence: options.Prevalence = None,
    training: Annotated[
        str | None, make_option("PATH", "Training genotypes. A test sample that is among them is an error.")
    ] = None,
    training_ids: Annotated[
        str | None, make_file_option("Training sample IDs, instead of --training.")
    ] = None,
    id_column: options.IdColumn = None,
    missing: options.Missing = None,
    out: Annotated[str | None, make_file_option("Output file for all results, as JSON.")] = None,
    report: Annotated[
        str | None, make_file_option("Output file for the HTML report of --model, with its accuracy.")
    ] = None,
    model: Annotated[
        str | None, make_option("PATH", "Model directory or scoring file, for --report.")
    ] = None,
    score_name: Annotated[
        str | None, make_option("NAME", "Score of --model, if its column is not named after the model.")
    ] = None,
    overwrite: options.Overwrite = False,
    tmp_dir: options.TmpDir = None,
) -> None:
    """Measure the accuracy in test samples."""
    for is_invalid, message in (
        (genotypes and pc_file, "Give --genotypes or --pc-file, not both."),
        (sample_file and not genotypes, "--sample-file needs --genotypes."),
        (pcs and not (genotypes or pc_file), "--pcs needs --genotypes or --pc-file."),
        (training and training_ids, "Give --training or --training-ids, not both."),
        (bool(report) != bool(model), "--report and --model go together. Give both, or neither."),
        (score_name and not model, "--score-name needs --model and --report."),
        (out and out == report, "--out and --report are one file. Give each its own."),
        (
            any(os.path.isdir(p) or p.endswith("/") for p in (out, report) if p),
            "Give --out and --report files, not directories.",
        ),
    ):
        if is_invalid:
            raise InputError(message)
    pheno, covar = parsing.resolve_sample_files(pheno, covar, covar_name, categorical)
    scores = parsing.resolve_path(scores, "scores")
    pc_file = parsing.resolve_optional_path(pc_file, "principal component file")
    training_ids = parsing.resolve_optional_path(training_ids, "list of training samples")
    model = parsing.resolve_optional_path(model, "model")
    test_source = parsing.resolve_genotype_source(genotypes, sample_file=sample_file) if genotypes else None
    training_source = parsing.resolve_genotype_source([training]) if training else None
    out, report = (path and parsing.resolve_output_path(path, overwrite) for path in (out, report))

    with start_session(
        tmp_dir,
        model,
        *(path for source in (test_source, training_source) if source for path in source.paths),
    ):
        from ..evaluation.pipeline import evaluate_scores
        from ..formats.phenotypes import read_sample_ids
        from ..runtime import filesystem, output_kinds
        from ..runtime.atomic_output import check_output, write_text
        from . import inputs

        for path, kind in ((out, output_kinds.EVALUATION), (report, output_kinds.REPORT)):
            if path:
                check_output(path, kind, overwrite=overwrite)
        score_file = inputs.read_columns(scores, missing=["NA"])  # -9 is a valid score
        score_frame = _select_score_columns(score_file)
        sample_ids = score_frame.index
        if model:
            ((model_name, opened_model),) = inputs.open_models([model], None).items()
            score_name = _find_score_name(list(score_frame), model_name, score_name)
        baselines, groups = (
            inputs.read_columns(pheno, id_column, missing, known_ids=sample_ids, columns=names)
            if names
            else score_frame[[]]
            for names in (baseline, group)
        )
        y, covariates = inputs.read_traits_and_covariates(
            sample_ids,
            pheno,
            trait,
            covar,
            covar_name,
            categorical,
            reserved_columns=[*baselines, *groups],
            id_column=id_column,
            missing=missing,
        )
        components = _select_pcs(inputs.read_columns(pc_file, known_ids=sample_ids), pcs) if pc_file else pcs
        training_samples: xp.Genotypes | xp.Cohort | list[str] | None = None
        if training_source:
            training_samples = inputs.open_genotypes(training_source)
        elif training_ids:
            with filesystem.stage_input(training_ids) as local_path:
                training_samples = read_sample_ids(local_path, known_ids=sample_ids)

        result = evaluate_scores(
            y=y.iloc[:, 0],
            scores={
                "scores": score_frame.join(_select_field_columns(score_file)),
                **({"baselines": baselines} if baseline else {}),
            },
            covariates=covariates,
            x=inputs.open_genotypes(test_source) if test_source else None,
            pcs=components,
            group=groups.iloc[:, 0] if group else None,
            prevalence=prevalence,
            training=training_samples,
        )
        _print_result(result)
        if out:
            write_text(out, _format_json(result), output_kinds.EVALUATION, overwrite=overwrite)
        if report:
            page = _render_report(opened_model, {**result, "score_name": score_name})
            write_text(report, page, output_kinds.REPORT, overwrite=overwrite)


def _render_report(model: "ModelInput", evaluation: dict[str, Any]) -> str:
    """Return the page of `xp.report`. A model directory or a scoring file needs no JVM."""
    from ..model.source import collect_model
    from ..model.table import collect_metadata
    from ..reporting.page import render_page
    from ..runtime.lazy_hail import hl

    collected = collect_model(model, "model", None, None)
    metadata = collect_metadata(model) if isinstance(model, hl.Table) else collected.global_fields
    return render_page(metadata, collected.variants, evaluation)


def _select_score_columns(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return the columns score and score.NAME of a score file, without the prefix."""
    names = [name for name in table if name == "score" or name.startswith("score.")]
    if not names:
        raise InputError(
            "--scores has no column score or score.NAME. Give it the output of `hail-xpblup score`."
        )
    return table[names].rename(columns=lambda name: name.removeprefix("score."))


def _select_field_columns(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return the columns risk[.NAME] and z_score[.NAME] of a score file, of the scores that it has."""
    suffixes = [name.removeprefix("score") for name in table if name.partition(".")[0] == "score"]
    return table.filter([f"{field}{suffix}" for field in ("risk", "z_score") for suffix in suffixes])


def _find_score_name(names: list[str], model_name: str, score_name: str | None) -> str:
    """Return the one of `names` that belongs to the model. `score` names its columns after the models."""
    if score_name is None:
        score_name = "score" if names == ["score"] else model_name
    score_name = score_name if score_name in names else score_name.removeprefix("score.")
    if score_name not in names:
        raise InputError(
            f"--scores has no column score.{score_name}, so the report cannot tell which score belongs to "
            f"--model. Set --score-name to one of: {', '.join(names)}."
        )
    return score_name


def _select_pcs(table: "pd.DataFrame", count: int | None) -> "pd.DataFrame":
    """Return the first `count` principal components of `table`, or all of them if `count` is None."""
    if count is not None and not 0 <= count <= table.shape[1]:
        raise InputError(f"--pcs {count} is out of range: --pc-file has {table.shape[1]} components.")
    return table.iloc[:, :count]


def _print_result(result: dict[str, Any]) -> None:
    """Print the tables of the evaluation `result` in aligned columns, then its warnings."""
    from ..reporting.accuracy_sections import build_evaluation_tables

    blocks = []
    for table in build_evaluation_tables(result):
        lines = [table.header, *table.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        blocks.append("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))
    if not (sys.stdout.isatty() and sys.stderr.isatty()):  # a terminal has just shown them as log messages
        blocks += [f"Warning: {warning}" for warning in result["warnings"]]
    print("\n\n".join(blocks))


def _format_json(result: dict[str, Any]) -> str:
    # JSON has no NaN: the round trip makes it null.
    return json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None), indent=2) + "\n"
