"""The overlap check in recombinant inbred lines, whose LD spans whole chromosomes."""

import numpy as np
import pandas as pd
import pytest
from benchmark_real_traits import DataSet, run_gwas

from hail_xpblup.fitting import pipeline
from hail_xpblup.fitting.options import FitOptions
from hail_xpblup.formats.sumstats.importer import read_sumstats


@pytest.mark.shared
@pytest.mark.parametrize(("trait", "has_overlap"), [("protein", False), ("lodging", True)])
def test_fit_subtracts_soybean_lines_only_from_a_gwas_that_includes_them(
    shared, tmp_path, trait, has_overlap
):
    data = DataSet(shared / "soynam")
    y, family, population = data.phenotypes[trait], data.samples.family, data.samples.population.to_numpy()
    indices = np.random.default_rng(103).choice(np.flatnonzero(population == "introduction"), 250, False)
    is_training = np.isin(np.arange(len(y)), indices)
    in_gwas = (population == "elite") | (is_training & has_overlap)
    gwas = run_gwas(data.get_dosages(in_gwas), y[in_gwas].to_numpy(), family[in_gwas]).drop(columns="z")
    alleles = data.variants[["rsid", "alt", "ref"]].set_axis(
        ["rsid", "effect_allele", "other_allele"], axis=1
    )
    alleles.join(gwas).dropna().assign(n=in_gwas.sum()).to_csv(tmp_path / "gwas.tsv", sep="\t", index=False)
    options = FitOptions(
        sumstats=read_sumstats(tmp_path / "gwas.tsv", reference_genome="none"),
        covariates=pd.get_dummies(family[is_training], "family", drop_first=True, dtype=float),
    )
    model = pipeline.fit_models(y[is_training], data.write_subset(tmp_path / "x", is_training), options)[""]
    assert model.metadata["overlap"]["c1"]["removed"] == has_overlap
