import os
from pathlib import Path

import pytest
import studies
import textbook

# Any other backend, or a host name, would make Hail or Spark look beyond this machine.
os.environ["HAIL_QUERY_BACKEND"] = "spark"
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
# Every query is new code that runs once, which the JVM's optimizing compiler and verifier would only delay.
os.environ["JAVA_TOOL_OPTIONS"] = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=400m -XX:+UseParallelGC"
    " -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
os.environ["HAIL_QUERY_NO_IR_LOGGING"] = (
    "1"  # formatting each query's plan for the log takes a tenth of the JVM's time
)

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "hl" in item.fixturenames:
            item.add_marker("jvm")


def pytest_runtest_setup(item):
    if item.get_closest_marker("shared") and not SHARED.is_dir():
        pytest.skip("../shared/data is absent")


@pytest.fixture(scope="session")
def shared():
    return SHARED


@pytest.fixture(scope="session")
def hl(tmp_path_factory):
    """Hail, started once on a local Spark."""
    import hail

    import hail_xpblup as xp

    directory = tmp_path_factory.mktemp("hail")
    xp.init(
        master="local[2]",
        quiet=True,
        log=str(directory / "hail.log"),
        tmp_dir=str(directory),
        spark_conf={
            "spark.driver.memory": "2g",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        },
    )
    return hail


@pytest.fixture(params=["int8", "blas"])
def kernel(request, monkeypatch):
    """Make fits take the code path of a large cohort, with each GRM kernel."""
    from hail_xpblup.genotypes.grm import int8
    from hail_xpblup.stats.lmm import dense

    if request.param == "int8" and not int8.IS_SUPPORTED:
        pytest.skip("this processor has no AVX2")
    monkeypatch.setattr(int8, "IS_SUPPORTED", request.param == "int8")
    monkeypatch.setattr(int8, "_MIN_OPERATION_COUNT", 0)
    monkeypatch.setattr(dense, "_MIN_FLOAT32_SAMPLE_COUNT", 0)
    return request.param


@pytest.fixture(scope="session")
def study():
    return studies.simulate_study()


@pytest.fixture(scope="session")
def mt(hl, study, tmp_path_factory):
    """`study` as a MatrixTable, with its C1 as the row field `c1`."""
    mt = study.to_matrix_table(hl, tmp_path_factory.mktemp("study"))
    return mt.annotate_rows(c1=hl.literal(set(study.variants.rsid[study.variants.c1])).contains(mt.rsid))


@pytest.fixture(scope="session")
def plink(hl, study, tmp_path_factory):
    return study.write_plink(tmp_path_factory.mktemp("study") / "study")


@pytest.fixture(scope="session")
def reference(study):
    """The textbook's fit to `study`."""
    samples = study.samples
    return textbook.fit_xpblup(
        study.dosages, samples.y.values, [samples.age, samples.sex], [study.variants.c1.values]
    )


@pytest.fixture(scope="session")
def model(hl, mt, tmp_path_factory):
    """Our fit to `study`."""
    import hail_xpblup as xp

    effects = xp.xpblup(y=mt.y, x=mt.GT, covariates=[1.0, mt.age, mt.sex], classes={"c1": mt.c1})
    return effects.checkpoint(str(tmp_path_factory.mktemp("model") / "effects.ht"))
