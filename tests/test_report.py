"""The page, from plain data."""

import json
import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import numpy as np
import pytest
import report_data

from hail_xpblup.reporting.page import Report, render_page
from hail_xpblup.stats.evaluation.assessment import evaluate_scores

MARKUP = '</script><a href="x">LDL & "HDL"</a>'


def create_evaluation(name="xpblup", group="AFR"):
    g, noise, error = np.random.default_rng(0).standard_normal((3, 2000))
    groups = {group: np.arange(1500), "(other)": np.arange(1500, 2000)}
    scores = {name: g, "gblup": (g + 3 * noise) / 10}
    results = evaluate_scores(
        g + 1.3 * error, scores, np.ones((2000, 1)), groups, is_binary=False, prevalence=None
    )
    adjustment = "Adjusted for age and 10 principal components."
    results |= {"score_name": name, "warnings": [f"Not checked: {name}"]}
    return {**results, "is_binary": False, "n_pcs": 10, "covariates": ["age"], "adjustment": adjustment}


def extract_plots(page):
    return json.loads(re.search(r'id="charts">(.*?)</script>', page)[1])


def extract_body(page):
    return page[: page.index("<script")]


def test_report_figures_are_valid():
    figures = Report(
        report_data.create_metadata(), report_data.create_variants(2000), create_evaluation()
    ).figures
    assert list(figures) == [
        "deciles",
        "variance_components",
        "locfdr_curve",
        "locfdr_mixture",
        "threshold_curve",
        "effects",
    ]
    assert figures["variance_components"].data[0].x == (0.21, 0.44, 0.35)
    assert figures["threshold_curve"].data[0].y == (0.57, 0.62, 0.63, 0.60, 0.55)


def test_render_page_bounds_plot_size_and_keeps_largest_effect():
    variants = report_data.create_variants(727_000).sample(frac=1, random_state=0)
    effects = extract_plots(render_page({}, variants))["effects"]
    assert len(json.dumps(effects)) < 150_000
    assert effects["layout"]["xaxis"]["ticktext"] == [str(i) for i in range(1, 23)]
    size = (variants.effect * np.sqrt(2 * variants.allele_frequency * (1 - variants.allele_frequency))).abs()
    points = [
        (abs(y), text)
        for trace in effects["data"][1::2]
        for y, text in zip(trace["y"], trace["text"], strict=True)
    ]
    assert max(points)[0] == pytest.approx(size.max(), rel=1e-3)
    assert max(points)[1].split()[0] == variants.rsid[size.idxmax()]


@pytest.mark.parametrize("changes", [{}, {"effect": 0.0}, {"allele_frequency": np.nan}, {"position": np.nan}])
@pytest.mark.parametrize("n", [0, 1, 30])
def test_render_page_sparse_models(n, changes):
    page = render_page({}, report_data.create_variants(n).assign(**changes))
    assert list(extract_plots(page)) == (["effects"] if n and "position" not in changes else [])


def test_render_page_suppresses_small_sample_counts():
    metadata = report_data.create_metadata()
    metadata["liability"]["case_share"] = 12 / 8000
    text = extract_body(render_page(metadata, report_data.create_variants(10)))
    assert re.findall(r"Excluded: missing \w+</td><td[^>]*>([^<]*)", text) == ["under 20", "under 20"]
    assert "cases)" not in text


def test_render_page_headline_shows_named_score_and_warnings():
    results = create_evaluation() | {"score_name": "gblup"}
    metadata = {"overlap": {"c1": {"checked": False, "reason": "the GWAS has no signed effects"}}}
    header = render_page(metadata, report_data.create_variants(10), results).partition("<section>")[0]
    assert f"Test R²: gblup</dt><dd>{results['accuracy'][1]['r2']['estimate']:.3f}" in header
    assert "Not checked: xpblup" in header
    assert "with the GWAS was not checked: the GWAS has no signed effects" in header


def read_stored_metadata():
    return json.loads((Path(__file__).parent / "stored_formats/1/models/xpbayes/fit.json").read_text())


@pytest.mark.parametrize(("file_name", "title"), [(None, "GWAS"), ("<b>ldl.eur.TSV.gz", "&lt;b&gt;ldl.eur")])
def test_render_page_names_lone_gwas_after_its_file(file_name, title):
    metadata = read_stored_metadata()
    metadata["classes"]["c1"]["file_name"] = file_name
    metadata["provenance"] |= {"arguments": {"thin": 0.25}, "checksums": {"sumstats": {"c1": "0a1b"}}}
    page = render_page(metadata, report_data.create_variants(10))
    text = re.sub(r"(<[^>]*>)+", "|", extract_body(page))
    assert f"|Variants of {title}|Count|Used|398|Used, with p &lt; 5e-08|20|Excluded: absent|2|" in text
    assert f"|sumstats: {title}|0a1b|" in text
    assert "|thin|0.25|" in text
    assert "|age|0.0242 ± 0.00574|" in text
    assert re.findall(r".{8}\bc1\b", text) == ["the key c1"]
    assert "c1" not in json.dumps(extract_plots(page)["variance_components"]["layout"]["yaxis"]["ticktext"])


@pytest.mark.parametrize(
    ("mismatch", "outlier_count", "has_warning"), [(0.02, 1, False), (0.3, 0, True), (0.02, 30, True)]
)
def test_render_page_warns_of_mismatched_ld_reference(mismatch, outlier_count, has_warning):
    metadata = read_stored_metadata()
    reference = {"n_variants": 1000, "mismatch": mismatch, "n_outliers": outlier_count}
    metadata["mixture"]["studies"]["c1"]["ld_reference"] = reference
    header = render_page(metadata, report_data.create_variants(10)).partition("<section>")[0]
    assert ("The LD reference fits the GWAS badly" in header) == has_warning


def test_render_page_shows_annotations_scores_and_subtracted_overlap():
    metadata = read_stored_metadata()
    metadata["overlap"]["c1"] |= {"detected": True, "removed": True, "estimate": 0.31}
    metadata["mixture"]["annotations"] = [
        {"name": name, "fraction": fraction, "enrichment": enrichment, "log_odds_ratio": log_odds_ratio}
        for name, fraction, enrichment, log_odds_ratio in (
            ("gc", None, None, {"estimate": 0.1, "standard_error": 0.2}),
            ("<coding>", 0.02, 7.5, {"estimate": np.log(8), "standard_error": np.log(2) / 1.96}),
        )
    ]
    score = {"weight": 0.0, "coverage": 0.85, "reason": ""}
    metadata["scores"] = [{**score, "name": f"PGS{i}", "weight": -i / 100, "used": True} for i in range(40)]
    metadata["scores"].append({**score, "name": "own", "used": False, "reason": "sample_overlap"})
    text = re.sub(r"(<[^>]*>)+", "|", extract_body(render_page(metadata, report_data.create_variants(10))))
    assert "|&lt;coding&gt;|2.0%|7.50|8.00 (4.00 to 16.00)|gc|–|–|" in text
    assert "|Coverage|PGS39|-0.390|85%|" in text
    assert "|own|trained on the cohort|" in text
    assert "subtracted their contribution, with the weight 0.31" in text
    assert "was allowed" not in text


def test_page_module_does_not_import_hail():
    code = "import sys, hail_xpblup.reporting.page; sys.exit('hail' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_report_escapes_markup_in_names():
    variants = report_data.create_variants(10).assign(rsid=MARKUP, contig=MARKUP)
    report = Report(report_data.create_metadata(MARKUP, MARKUP), variants, create_evaluation(MARKUP, MARKUP))
    assert MARKUP not in report.html
    assert "<a " not in extract_body(report.html) + json.dumps(extract_plots(report.html))
    assert MARKUP in unescape(extract_body(report.html))
    assert unescape(re.search(r'srcdoc="([^"]*)"', report._repr_html_())[1]) == report.html


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_render_page_plots_render_in_chromium(tmp_path):
    page = render_page(
        report_data.create_metadata(MARKUP, MARKUP),
        report_data.create_variants(2000),
        create_evaluation(MARKUP, MARKUP),
    )
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    offline = [
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    command = ["chromium", "--headless", "--disable-gpu", "--no-first-run", *offline]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += [f"--user-data-dir={tmp_path}/profile", "--dump-dom", (tmp_path / "report.html").as_uri()]
    rendered = extract_body(
        subprocess.run(command, capture_output=True, check=True, timeout=60).stdout.decode()
    )
    assert rendered.count('class="cartesianlayer"') == 6
    assert MARKUP in map(unescape, re.findall(r">([^<]*)</text>", rendered))
