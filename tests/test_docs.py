"""Run the examples of the README, the manual and the docstrings. docs/writing-docs.md has the rules."""

import ast
import doctest
import inspect
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import manual_data
import pytest
from in_process import run_command, use_working_directory
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, SkipParser

import hail_xpblup as xp

ROOT = Path(__file__).resolve().parents[1]
SETUP_COMMAND_PATTERN = re.compile(r"(\w+=\S+ )*(pip |git clone |cd |\./run |python scripts/|scripts/test-)")
LOCAL_TOOLS = {"awk", "cut", "grep", "head", "plink2"}
SMALL_GENOME = {
    "n_regions": 10,
    "variants_per_region": 100,
    "n_training": 120,
    "n_test": 50,
    "n_gwas_panel": 150,
    "n_reference": 100,
    "n_genealogies": 1,
}
RESULT_CACHE = {}


def localize_urls(source):
    """Replace bucket URLs in `source` with local paths, as Hail would look for cloud credentials."""
    source = re.sub(r"\b(gs|s3)://", f"{os.getcwd()}/", source)
    assert "://" not in source, "An example may not leave this machine. Mark it with <!-- skip: next -->."
    return source


def run_statements(source, path, namespace):
    """Run `source`. Pages and docstrings share many expressions, and each runs once for the same input objects."""
    for statement in ast.parse(localize_urls(source)).body:
        if isinstance(statement, ast.Assign | ast.Expr):
            names = [node.id for node in ast.walk(statement.value) if isinstance(node, ast.Name)]
            inputs = [namespace.get(name) for name in names]
            key = (ast.dump(statement.value), *map(id, inputs))
            if key not in RESULT_CACHE:
                value = eval(compile(ast.Expression(statement.value), path, "eval"), namespace)
                RESULT_CACHE[key] = value, inputs  # the reference to `inputs` keeps their IDs unique
            namespace["_result"] = RESULT_CACHE[key][0]
            statement.value = ast.copy_location(ast.Name("_result", ast.Load()), statement.value)
        exec(compile(ast.Module([statement], []), path, "exec"), namespace)


def run_python(example):
    lines_above = "\n" * example.line  # so that a traceback shows the page's line number
    run_statements(lines_above + example.parsed, example.path, example.namespace)


def run_shell(example):
    for line in example.parsed.replace("\\\n", " ").splitlines():
        if SETUP_COMMAND_PATTERN.match(line) or not (
            words := shlex.split(localize_urls(line), comments=True)
        ):
            continue
        if words[0] == "hail-xpblup":
            run_command(words[1:])
        else:
            assert words[0] in LOCAL_TOOLS, f"Add {words[0]} to LOCAL_TOOLS, or skip its block."
            if not shutil.which(words[0]):
                pytest.skip(f"{words[0]} is not installed")
            subprocess.run(localize_urls(line), shell=True, check=True)


def parse_examples(page):
    shells = [CodeBlockParser(language, run_shell) for language in ("sh", "bash", "shell")]
    return list(Sybil([CodeBlockParser("python", run_python), *shells, SkipParser()]).parse(page))


def remove_outputs(text):
    """Delete the output paths named in `text`, which may exist as inputs of other examples."""
    for output in map(Path, re.findall(r'(?:--out |\.write\("gs://)(\w[\w/.-]*)', text)):
        if output.is_dir():
            shutil.rmtree(output)
        output.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def example_data(hl, tmp_path_factory):
    files = tmp_path_factory.mktemp("files")
    study, gwas = manual_data.simulate_study_and_gwas()
    with use_working_directory(hl, files):
        manual_data.write_files(study, gwas)
        namespace = manual_data.build_namespace(hl, study, tmp_path_factory.mktemp("tables"))
    yield files, namespace
    RESULT_CACHE.clear()


@pytest.fixture
def namespace(hl, example_data, tmp_path, monkeypatch):
    """The examples' global variables, with a fresh copy of their files as the working directory."""
    files, namespace = example_data
    monkeypatch.setattr("hail_xpblup.runtime.jvm.start_hail", lambda **_: None)
    defaults = xp.simulate_genome.__kwdefaults__
    monkeypatch.setattr(xp.simulate_genome, "__kwdefaults__", {**defaults, **SMALL_GENOME})
    with use_working_directory(hl, shutil.copytree(files, tmp_path / "work")):
        yield dict(namespace)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if parse_examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, namespace):
    remove_outputs(page.read_text())
    examples = parse_examples(page)
    examples[0].namespace.update(namespace)
    for example in examples:
        example.evaluate()


@pytest.mark.parametrize("name", [name for name in xp.__all__ if name.islower()])
def test_docstring(name, namespace):
    docstring = inspect.getdoc(getattr(xp, name))
    remove_outputs(docstring)
    examples = doctest.DocTestParser().get_examples(docstring)
    assert examples, "Every public function has an example."
    if name == "plot_expected_accuracy":
        examples.insert(0, doctest.DocTestParser().get_examples(inspect.getdoc(xp.expected_accuracy))[0])
    for example in examples:
        run_statements(example.source, name, namespace)


def test_run_statements_repeats_an_expression_only_for_other_objects():
    calls = []
    for value in (1, 1, 2):
        namespace = {"calls": calls, "value": value}
        run_statements("calls.append(value) or value", "example", namespace)
        run_statements("result = calls.append(value) or value", "example", namespace)
        run_statements("powers = [result**i for i in (1, 2)]", "example", namespace)
        assert (namespace["result"], namespace["powers"]) == (value, [value, value**2])
    assert calls == [1, 2]


def test_limits_page_states_the_constants():
    from hail_xpblup.fitting import (
        bayes,
        fixed_effects,
        ld_reference,
        principal_components,
        published_scores,
        target_samples,
    )
    from hail_xpblup.fitting.annotations import alignment
    from hail_xpblup.runtime import defaults
    from hail_xpblup.stats import locfdr
    from hail_xpblup.stats.lmm import dense, design
    from hail_xpblup.stats.mixture import active_set
    from hail_xpblup.variants import frames

    rows = re.findall(r"(?m)^\| \[(.*?)\].*?\| ([\d,]+)%? \|", (ROOT / "docs" / "limits.md").read_text())
    assert {label: int(number.replace(",", "")) for label, number in rows} == {
        "Variants of a cohort": min(frames.MAX_VARIANTS, bayes.MAX_VARIANTS),
        "Samples in XP-Bayes": bayes.MAX_SAMPLES,
        "GWAS and classes in XP-Bayes": bayes.MAX_COMPONENT_GROUPS,
        "Annotations": alignment.MAX_ANNOTATIONS,
        "Published scores": published_scores.MAX_SCORES,
        "Samples of an LD reference": ld_reference.MAX_SAMPLES,
        "Variants in XP-Bayes's active set": active_set.MAX_CAPACITY,
        "Samples in the exact solver": dense.MAX_SAMPLE_COUNT,
        "Variants with fixed effects": fixed_effects._MAX_VARIANTS,
        "Principal components": principal_components.MAX_COUNT,
        "Levels of a covariate": design._MAX_LEVELS,
        "Cases, and controls": design.MIN_GROUP_SIZE,
        "Samples in a reported group": design.MIN_GROUP_SIZE,
        "Samples of a target": target_samples.MIN_SAMPLE_COUNT,
        "Samples for an LD reference": ld_reference.MIN_SAMPLES,
        "Variants for locfdr": locfdr._MIN_VARIANT_COUNT,
        "Coverage of a model": 100 * defaults.MIN_COVERAGE,
    }


def test_localize_urls_rejects_remote_urls():
    assert localize_urls('write("gs://bucket/a.ht")') == f'write("{os.getcwd()}/bucket/a.ht")'
    with pytest.raises(AssertionError, match="may not leave"):
        localize_urls('write("hdfs://bucket/a.ht")')
