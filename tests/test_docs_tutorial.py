"""The tutorial runs in a fresh kernel, and its results agree with its text."""

import json
from pathlib import Path

import nbclient
import nbformat
import pytest

TUTORIAL = Path(__file__).resolve().parents[1] / "docs" / "tutorial.ipynb"
PRINT_RESULTS_SOURCE = """
import json
r2 = {row.model: row.r2.estimate for row in accuracy.collect()}
hits, h2 = dict(metadata.classes.eur.selected), metadata.heritability.total.estimate
risks = np.array(results.risk.collect())
risk_by_status = [risks[cad[n_cohort:] == status].mean() for status in (False, True)]
print(json.dumps({"r2": r2, "hits": hits, "h2": h2, "mean_risk": risks.mean(), "risk_by_status": risk_by_status}))
"""


def test_tutorial_is_stored_without_outputs():
    cells = nbformat.read(TUTORIAL, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.jvm
@pytest.mark.end_to_end
def test_tutorial_recovers_simulated_truth(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKSPACE_BUCKET", f"file://{tmp_path}")  # never a real workspace's
    notebook = nbformat.read(TUTORIAL, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(PRINT_RESULTS_SOURCE))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)

    stdout = (output.text for output in notebook.cells[-1].outputs if output.get("name") == "stdout")
    actual = json.loads("".join(stdout))
    assert actual["hits"]["matched"] == sum(actual["hits"].values()) >= 10
    assert actual["h2"] == pytest.approx(0.5, abs=0.2)
    assert min(actual["r2"]["xpblup"], actual["r2"]["xpbayes"]) > actual["r2"]["gblup"] + 0.15
    assert actual["mean_risk"] == pytest.approx(0.15, abs=0.04)
    assert actual["risk_by_status"][1] > 2 * actual["risk_by_status"][0]
    file_names = {path.name for path in (tmp_path / "xpblup-tutorial").iterdir()}
    assert file_names >= {"models", "ldl.txt.gz", "ldl.html", "scores.tsv"}
