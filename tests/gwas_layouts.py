"""One GWAS, written as each program or consortium writes it. Nothing here uses the package.

A GWAS is a frame with the columns contig, position, rsid, ref, alt, beta, se, p, n and frequency, with
beta and frequency for alt. Where a layout is free to choose, every other row reports the effect of ref.
"""

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

# What a layout cannot hold.
WITHOUT_POSITIONS = {"metal", "metal_z", "gcta", "ldsc", "giant_2014", "xpeb"}
WITHOUT_IDS = {"pan_ukb", "pan_ukb_ln", "neale"}
WITHOUT_BETA = {"metal_z", "ldsc", "xpeb"}
WITHOUT_FREQUENCY = {"plink1", "ldsc", "xpeb"}
WITHOUT_N = {"gemma", "metal", "bolt", "pan_ukb", "pan_ukb_ln", "finngen", "xpeb"}
# The build that a layout states, whatever the GWAS is on.
BUILDS = {
    **dict.fromkeys(["pan_ukb", "pan_ukb_ln", "neale", "glgc_2013", "glgc_2021"], "GRCh37"),
    **dict.fromkeys(["finngen", "ssf_harmonised"], "GRCh38"),
}
# What `import_sumstats` must be told.
OPTIONS = {"pan_ukb": {"population": "EUR"}, "pan_ukb_ln": {"population": "EUR"}}

# A header, where each name is followed by the value under it.
_TEMPLATES = {
    "ssf": "chromosome=code base_pair_location=position effect_allele=a1 other_allele=a2 beta=b1 "
    "standard_error=se effect_allele_frequency=f1 p_value=p rsid=rsid n=n",
    "ssf_harmonised": "hm_rsid=rsid hm_chrom=contig hm_pos=position hm_other_allele=ref hm_effect_allele=alt "
    "hm_beta=beta hm_odds_ratio=na hm_effect_allele_frequency=frequency chromosome=contig "
    "base_pair_location=elsewhere effect_allele=a1 other_allele=a2 beta=b1 odds_ratio=or1 standard_error=se "
    "effect_allele_frequency=f1 p_value=p n=n",
    "metal": "MarkerName=rsid Allele1=lower1 Allele2=lower2 Freq1=f1 FreqSE=zero Effect=b1 StdErr=se "
    "P-value=p",
    "metal_z": "MarkerName=rsid Allele1=lower1 Allele2=lower2 Freq1=f1 Weight=n Zscore=z1 log(P)=log10p",
    "saige": "CHR=contig POS=position SNPID=rsid Allele1=a2 Allele2=a1 AF_Allele2=f1 N=n BETA=b1 SE=se "
    "Tstat=score1 p.value=p p.value.NA=one",
    "plink1": "CHR=code SNP=rsid BP=position A1=a1 TEST=test NMISS=n BETA=b1 STAT=z1 P=p",
    "plink2": "#CHROM=contig POS=position ID=rsid REF=ref ALT=alt A1=a1 A1_FREQ=f1 TEST=test OBS_CT=n OR=or1 "
    "LOG(OR)_SE=se Z_STAT=z1 P=p",
    "plink2_ax": "#CHROM=contig POS=position ID=rsid A1=a1 AX=a2 A1_FREQ=f1 TEST=test OBS_CT=n BETA=b1 SE=se "
    "T_STAT=z1 P=p ERRCODE=dot",
    "gemma": "chr=code rs=rsid ps=position n_miss=zero allele1=a1 allele0=a2 af=f1 beta=b1 se=se logl_H1=one "
    "l_remle=one p_wald=p",
    "generic_a1": "CHR=code BP=position SNP=rsid A1=a1 A2=a2 EAF=f1 BETA=b1 SE=se P=p N=n",
    "regenie": "CHROM=code GENPOS=position ID=rsid ALLELE0=a2 ALLELE1=a1 A1FREQ=f1 N=n TEST=test BETA=b1 "
    "SE=se CHISQ=chisq LOG10P=mlog10p EXTRA=na",
    "bolt": "SNP=rsid CHR=code BP=position GENPOS=morgans ALLELE1=a1 ALLELE0=a2 A1FREQ=f1 BETA=b1 SE=se "
    "P_BOLT_LMM_INF=one P_BOLT_LMM=p",
    "gcta": "SNP=rsid A1=a1 A2=a2 freq=f1 b=b1 se=se p=p N=n",
    "fastgwa": "CHR=code SNP=rsid POS=position A1=a1 A2=a2 N=n AF1=f1 BETA=b1 SE=se P=p",
    "ldsc": "SNP=rsid A1=a1 A2=a2 Z=z1 N=n",
    "pan_ukb": "chr=contig pos=position ref=ref alt=alt af_AFR=zero af_EUR=frequency beta_AFR=zero "
    "beta_EUR=beta se_AFR=one se_EUR=se neglog10_pval_AFR=zero neglog10_pval_EUR=mlog10p",
    "pan_ukb_ln": "chr=contig pos=position ref=ref alt=alt af_meta=zero beta_meta=zero se_meta=one "
    "pval_meta=zero af_EUR=frequency beta_EUR=beta se_EUR=se pval_EUR=lnp",
    "neale": "variant=variant minor_allele=minor minor_AF=maf n_complete_samples=n beta=beta se=se tstat=z "
    "pval=p",
    "finngen": "#chrom=code pos=position ref=ref alt=alt rsids=rsids nearest_genes=empty pval=p "
    "mlogp=mlog10p beta=beta sebeta=se af_alt=frequency",
    "glgc_2013": "SNP_hg18=old_site SNP_hg19=site rsid=rsid A1=lower1 A2=lower2 beta=b1 se=se N=n_decimal "
    "P-value=p Freq.A1.1000G.EUR=f1",
    "glgc_2021": "rsID=rsid CHROM=contig POS_b37=position REF=ref ALT=alt N=n POOLED_ALT_AF=frequency "
    "EFFECT_SIZE=beta SE=se pvalue_neg_log10=mlog10p pvalue=p pvalue_GC=one",
    "giant_2014": "MarkerName=rsid Allele1=a1 Allele2=a2 Freq.Allele1.HapMapCEU=f1 b=b1 SE=se p=p N=n",
    "giant_2018": "CHR=contig POS=position SNP=rsid Tested_Allele=a1 Other_Allele=a2 "
    "Freq_Tested_Allele_in_HRS=f1 BETA=b1 SE=se P=p N=n",
    "daner": "CHR=code SNP=rsid BP=position A1=a1 A2=a2 FRQ_A_400=zero FRQ_U_600=f1 INFO=one OR=or1 SE=se "
    "P=p Nca=cases Nco=controls",
    "vcf": "#CHROM=contig POS=position ID=rsid REF=ref ALT=alt QUAL=dot FILTER=passed INFO=dot FORMAT=keys "
    "study=values",
    "xpeb": "SNP=rsid P=p",
}
LAYOUTS = tuple(_TEMPLATES)


def example(n=40, seed=0):
    """A small GWAS with a few strong variants, an insertion and a deletion. Its positions fit both builds."""
    rng = np.random.default_rng(seed)
    pairs = [("A", "G"), ("C", "T"), ("G", "T"), ("C", "A"), ("AT", "A"), ("G", "GCC"), ("T", "A")]
    z = rng.normal(size=n) * np.where(np.arange(n) % 5, 1, 8)
    se = rng.uniform(0.01, 0.05, n)
    return pd.DataFrame(
        {
            "contig": np.sort(rng.choice(["1", "2", "22", "X"], n)),
            "position": 1_000_000 + 1009 * np.arange(n),
            "rsid": [f"rs{100 + i}" for i in range(n)],
            "ref": [pairs[i % 7][0] for i in range(n)],
            "alt": [pairs[i % 7][1] for i in range(n)],
            "beta": z * se,
            "se": se,
            "p": 2 * stats.norm.sf(np.abs(z)),
            "n": rng.integers(900, 1000, n),
            "frequency": rng.uniform(0.05, 0.95, n),
        }
    )


def table(gwas, layout):
    """The rows of the layout, under its own column names."""
    values = _values(gwas.reset_index(drop=True))
    rows = pd.DataFrame({name: values[v] for name, v in (c.split("=") for c in _TEMPLATES[layout].split())})
    if layout in ("plink1", "plink2"):  # a covariate's row follows each variant's
        rows = pd.concat([rows, rows.assign(TEST="age", P=1e-30)]).sort_index(kind="stable")
    return rows


def write(gwas, layout, directory):
    """Write the GWAS into `directory` and return the file's path."""
    rows = table(gwas, layout)
    if layout == "plink1":
        text = "".join(
            "".join(f" {cell!s:>12}" for cell in row) + " \n" for row in [rows.columns, *rows.values]
        )
    else:
        separator = " " if layout in ("saige", "regenie", "gcta") else "\t"
        text = rows.to_csv(sep=separator, index=False, na_rep="NA", lineterminator="\n")
    if layout == "vcf":
        text = f"##fileformat=VCFv4.2\n{text}"
    if layout == "ldsc":
        text += "rs1\t\t\t\t\nrs2\n"
    is_packed = layout in ("ssf", "ldsc", "finngen", "daner")
    path = Path(directory, f"{layout}.txt.gz" if is_packed else f"{layout}.txt")
    path.write_bytes(gzip.compress(text.encode()) if is_packed else text.encode())
    return str(path)


def bgzip(data, *, end=True):
    def block(chunk):
        packer = zlib.compressobj(wbits=-15)
        body = packer.compress(chunk) + packer.flush()
        header = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + struct.pack("<H", len(body) + 25)
        return header + body + struct.pack("<II", zlib.crc32(chunk), len(chunk))

    return b"".join(block(data[i : i + 500]) for i in range(0, len(data), 500)) + (block(b"") if end else b"")


def _values(g):
    is_swapped = g.index % 2 == 1
    a1, a2 = g.alt.mask(is_swapped, g.ref), g.ref.mask(is_swapped, g.alt)
    b1 = g.beta.mask(is_swapped, -g.beta)
    site = g.contig + ":" + g.position.astype(str)
    vcf = [column.astype(str) for column in (g.se, -np.log10(g.p), g.frequency, g.n)]
    return {
        **{name: g[name] for name in g},
        "code": g.contig.replace("X", "23"),
        "elsewhere": g.position + 77,
        "morgans": g.position * 1e-8,
        "site": "chr" + site,
        "old_site": "chr" + g.contig + ":" + (g.position + 77).astype(str),
        "variant": site + ":" + g.ref + ":" + g.alt,
        "rsids": g.rsid.mask(is_swapped, g.rsid + ",rs7"),
        "a1": a1,
        "a2": a2,
        "lower1": a1.str.lower(),
        "lower2": a2.str.lower(),
        "minor": g.alt.mask(g.frequency > 0.5, g.ref),
        "maf": np.minimum(g.frequency, 1 - g.frequency),
        "f1": g.frequency.mask(is_swapped, 1 - g.frequency),
        "b1": b1,
        "or1": np.exp(b1),
        "z": g.beta / g.se,
        "z1": np.sign(b1) * stats.norm.isf(g.p / 2),
        "score1": b1 / g.se**2,
        "chisq": (g.beta / g.se) ** 2,
        "lnp": np.log(g.p),
        "log10p": np.log10(g.p),
        "mlog10p": -np.log10(g.p),
        "n_decimal": g.n.map("{:.2f}".format),
        "cases": g.n // 3,
        "controls": g.n - g.n // 3,
        "values": g.beta.astype(str).str.cat(vcf, sep=":"),
        "keys": "ES:SE:LP:AF:SS",
        "test": "ADD",
        "passed": "PASS",
        "dot": ".",
        "empty": "",
        "na": "NA",
        "zero": 0,
        "one": 1,
    }
