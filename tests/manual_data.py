"""One small simulated study, in the variables and files that the manual's examples use."""

import gzip
from pathlib import Path

import imputed_cohort
import numpy as np
import pandas as pd
import studies
from scipy import stats

import hail_xpblup as xp

N_TRAIN, N_TEST, N_GWAS = 160, 120, 20_000


def simulate_study_and_gwas():
    """Return a study of training, test and LD reference samples, and an independent GWAS of its trait."""
    study = studies.simulate_study(n=N_TRAIN + 2 * N_TEST, m=240, missing=0)
    rng, samples, variants = np.random.default_rng(1), study.samples, study.variants
    study.samples = pd.DataFrame(
        {
            "ldl": samples.y,
            "hdl": rng.normal(-0.5 * samples.y),
            "cad": (samples.y > samples.y.quantile(0.65)).astype(float),
            "bmi": rng.normal(25 + samples.y, 3),
            "pgs": rng.normal(samples.y),
            "age": samples.age,
            "is_female": samples.sex,
            "site": rng.choice(["north", "south"], len(samples)),
        }
    )
    held_out = study.select(slice(N_TRAIN, None))  # determines the signs of the GWAS hits
    signs = np.sign(np.nan_to_num(held_out.dosages).T @ stats.zscore(held_out.samples.ldl.to_numpy()))
    z = rng.normal(12 * signs * variants.c1)
    gwas = pd.DataFrame({"CHR": variants.contig, "POS": variants.position, "SNP": variants.rsid})
    gwas = gwas.assign(A1=variants.alt, A2=variants.ref, N=N_GWAS, AF1=np.nanmean(study.dosages, 0) / 2)
    return study, gwas.assign(BETA=z / 100, SE=0.01, P=2 * stats.norm.sf(abs(z)))


def split_study(study):
    bounds = {"train": (0, N_TRAIN), "test": (N_TRAIN, N_TRAIN + N_TEST), "eur": (N_TRAIN + N_TEST, None)}
    return {name: study.select(slice(*ends)) for name, ends in bounds.items()}


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def convert_to_imputed_cohort(study):
    haplotypes = np.repeat(study.dosages.T[..., None] / 2, 2, axis=2)
    return imputed_cohort.ImputedCohort(
        study.variants, haplotypes, study.samples.assign(is_female=True, has_x=True)
    )


def write_disease_study(study, gwas):
    """Write the genotypes, GWAS and annotations of the how-to's study."""
    cohort, variants, rng = convert_to_imputed_cohort(study), study.variants, np.random.default_rng(2)
    is_batch = np.arange(len(study.samples)) >= N_TRAIN + N_TEST
    cohort.select(samples=is_batch).write_pgen("reference_eur")
    annotations = (
        gwas[["CHR", "POS", "SNP"]].rename(columns={"POS": "BP"}).assign(CM=0, base=1, Coding=1 * variants.c1)
    )
    for contig, rows in annotations.groupby("CHR"):
        rows.to_csv(f"baselineLD.{contig}.annot.gz", sep="\t", index=False)
        for name, is_selected in {"cohort": ~is_batch, "batch2": is_batch}.items():
            cohort.select(rows.index.to_numpy(), is_selected).write_pgen(f"{name}_chr{contig}")
    Path("liver").mkdir()
    write_lines(
        "liver/enhancers.bed",
        (f"{v.contig}\t{v.position - 9}\t{v.position}" for v in variants[::7].itertuples()),
    )
    for name in ("eur", "afr", "eas"):
        beta = rng.normal(0.5 * gwas.BETA * variants.c1, gwas.SE)
        gwas.drop(columns="P").assign(BETA=beta).to_csv(f"cad_{name}.tsv.gz", sep="\t", index=False)


def write_biobank_files(study):
    """Write `study` as a PGEN for each chromosome, and as two BGEN files, the last chromosome being X."""
    variants, cohort = study.variants, convert_to_imputed_cohort(study)
    Path("bucket/imputed").mkdir(parents=True)
    cohort.write_chromosomes(Path("bucket/imputed"), "pgen")
    is_x = (variants.contig == variants.contig.iloc[-1]).to_numpy()
    cohort.variants = variants.assign(contig=variants.contig.mask(is_x, "X"))
    for name, is_selected in {"autosomes": ~is_x, "chrX": is_x}.items():
        cohort.select(np.flatnonzero(is_selected)).write_bgen(name, phased=False)


def write_files(study, gwas):
    """Write the examples' input files into the working directory."""
    subsets = split_study(study)
    train, test, samples, variants = subsets["train"], subsets["test"], study.samples, study.variants
    for directory in ("data", "study"):
        Path(directory).mkdir()
    for prefix, subset in {**subsets, "biobank": study, "data/train": train, "study/training": train}.items():
        subset.write_plink(prefix)
    write_biobank_files(train)
    write_disease_study(study, gwas)
    write_lines("train.fam", (f"0 {s} 0 0 0 {ldl}" for s, ldl in train.samples.ldl.items()))
    Path("test.vcf.gz").write_bytes(gzip.compress(Path(test.write_vcf("test.vcf")).read_bytes()))

    for name, columns in {
        "pheno": samples.columns,
        "cohort": samples.columns,
        "covar": ["age", "is_female"],
    }.items():
        samples[columns].to_csv(f"{name}.csv", index_label="IID")
        samples[columns].to_csv(f"{name}.tsv", index_label="IID", sep="\t")
    samples.ldl.to_csv("ldl.tsv", index_label="IID", sep="\t")
    samples.ldl.rename("y").to_csv("study/training.tsv", index_label="s", sep="\t")
    test.samples.pgs.rename("score").to_csv("scores.tsv", index_label="s", sep="\t")
    write_lines("afr.txt", train.samples.index)
    write_lines("test_ids.txt", test.samples.index)
    write_lines("c1.txt", variants.rsid[variants.c1])
    write_lines("array.txt", variants.rsid[::2])

    for name in ("ldl_eur.tsv.gz", "ukb_height_chr22.fastGWA.gz", "study/sumstats.tsv"):
        gwas.to_csv(name, sep="\t", index=False)
    for contig, rows in gwas.groupby("CHR"):
        rows.to_csv(f"ldl_chr{contig}.regenie", sep=" ", index=False)
    custom_names = {"A1": "risk", "A2": "base", "P": "p_wald"}
    gwas.drop(columns="AF1").rename(columns=custom_names).to_csv("ldl.csv", index=False)
    pan = {"CHR": "chr", "POS": "pos", "A2": "ref", "A1": "alt", "BETA": "beta_EUR", "SE": "se_EUR"}
    gwas[list(pan)].rename(columns=pan).assign(neglog10_pval_EUR=-np.log10(gwas.P)).to_csv(
        "pan_ukb_ldl.tsv.bgz", sep="\t", index=False, compression="gzip"
    )
    catalog = {"SNP": "rsID", "A1": "effect_allele", "A2": "other_allele", "BETA": "effect_weight"}
    for name in ("PGS000001.txt.gz", "PGS000001_hmPOS_GRCh38.txt.gz"):
        gwas[variants.c1][list(catalog)].rename(columns=catalog).to_csv(name, sep="\t", index=False)


def build_matrix_table(hl, study, directory):
    directory.mkdir()
    mt = study.to_matrix_table(hl, directory, n_partitions=1)
    c1 = hl.literal(set(study.variants.rsid[study.variants.c1])).contains(mt.rsid)
    mt = mt.annotate_rows(xp=hl.struct(c1=c1), on_array=mt.locus.position % 2_000 == 0)
    return mt.annotate_cols(is_case=mt.ldl > 1.5, pca_scores=[mt.age % 1, mt.bmi % 1])


def build_namespace(hl, study, directory):
    """Return the examples' predefined variables. `directory` holds the files behind the MatrixTables."""
    train, test, eur = (
        build_matrix_table(hl, subset, directory / name) for name, subset in split_study(study).items()
    )
    ss = xp.import_sumstats("ldl_eur.tsv.gz")
    cohort = xp.prepare(train.GT)
    effects = xp.xpblup(train.ldl, cohort, sumstats=ss)
    xp.write_model(effects, "ldl")
    cohort.write("bucket/afr.cohort")
    return {
        "hl": hl,
        "xp": xp,
        **dict.fromkeys(["mt", "train"], train),
        **dict.fromkeys(["new_mt", "test"], test),
        **dict.fromkeys(["ss", "a", "b", "ldl_gwas"], ss),
        "eur": eur,
        "vds": studies.convert_to_vds(hl, train),
        "pheno": xp.import_phenotypes("pheno.csv"),
        "cohort": cohort,
        "effects": effects,
        "imported": xp.import_scoring_file("PGS000001.txt.gz"),
        "scores": xp.import_phenotypes("scores.tsv"),
    }
