"""The layouts of summary statistics, as data.

A layout gives each role its possible column names, separated by spaces, the preferred one first. Names
are compared without case or punctuation, and `*` stands for any ending.
"""

from collections.abc import Mapping
from dataclasses import dataclass

ALLELE_ROLES = ("effect_allele", "other_allele", "ref", "alt", "ref_is", "frequency_allele")
EFFECT_ROLES = ("beta", "odds_ratio", "z")
P_ROLES = ("p_value", "neg_log10_p", "log10_p", "ln_p")
FLAG_ROLES = ("test", "low_confidence", "converged", "error_code")
TEXT_ROLES = ("contig", "rsid", "variant", *ALLELE_ROLES, *FLAG_ROLES)
NUMBER_ROLES = (
    "position",
    *EFFECT_ROLES,
    "standard_error",
    *P_ROLES,
    "n",
    "n_cases",
    "n_controls",
    "allele_frequency",
)

# Names that mean the same to everyone. They fill the roles that a layout leaves out.
COMMON = {
    "contig": "chr chrom chromosome chr_name contig X.CHROM",
    "position": "bp pos position base_pair_location chr_position",
    "rsid": "rsid rsids snp snpid id markername markerid marker variant_id",
    "beta": "beta b effect effect_size log_odds",
    "odds_ratio": "or odds_ratio hazard_ratio",
    "standard_error": "se stderr standard_error sebeta",
    "z": "z zscore z_stat",
    "p_value": "p pval p_value",
    "neg_log10_p": "neg_log10_p neg_log_10_p_value log10p mlogp mlog10p",
    "n": "n sample_size n_total total_n total_sample_size",
    "n_cases": "n_cases n_case n_cas nca",
    "n_controls": "n_controls n_control n_ctrl n_con nco",
    "allele_frequency": "effect_allele_frequency effect_allele_freq eaf freq_effect",
    "low_confidence": "low_confidence low_confidence_variant",
    "converged": "Is.SPA.converge converge converged",
    "error_code": "ERRCODE",
}

POPULATIONS = ("meta", "meta_hq", "AFR", "AMR", "CSA", "EAS", "EUR", "MID")
SSF = ("GWAS-SSF", "GWAS-SSF (harmonised in place)")  # with a -meta.yaml file, and 25 for MT
# MungeSumstats starts its output with these columns, and its effect allele is A2. Other files that start
# with them have the effect of A1.
MUNGE_SUMSTATS_COLUMNS = ("snp", "chr", "bp", "a1", "a2")
PLINK_COLUMNS = ("chr", "snp", "bp", "a1", "a2")  # of PLINK 1.9 and the PGC, with the effect of A1
VCF_FIXED_COLUMN_COUNT = 9
VCF_KEYS = ("ES", "SE", "EZ", "LP", "AF", "SS")


@dataclass(frozen=True)
class Layout:
    name: str
    signature: str  # the header has all of these names; "a|b" is either
    roles: Mapping[str, str]
    build: str | None = None
    rank: int = 1  # of the layouts that match a header, only those of the lowest rank count
    population: str | None = None


def _make_pan_ukb_layout(population: str) -> Layout:
    """Return the layout of a Pan-UKB file that selects the columns with the suffix `population`."""
    roles = {
        "ref": "ref",
        "alt": "alt",
        "beta": f"beta_{population}",
        "standard_error": f"se_{population}",
        "neg_log10_p": f"neglog10_pval_{population}",
        "ln_p": f"pval_{population}",
        "allele_frequency": f"af_{population} af_controls_{population}",
        "low_confidence": f"low_confidence_{population}",
    }
    signature = f"chr pos ref alt beta_{population} neglog10_pval_{population}|pval_{population}"
    return Layout("Pan-UKB", signature, roles, build="GRCh37", population=population)


_A1_FREQUENCY = "A1_FREQ AF1 A1_AF AF_A1 Freq1 FREQ_A1 FRQ_A1 EAF effect_allele_frequency"
_A2_FREQUENCY = "A2_FREQ|AF2|A2_AF|AF_A2|Freq2|FREQ_A2|FRQ_A2"
_A1 = {"effect_allele": "A1", "other_allele": "A2", "allele_frequency": _A1_FREQUENCY}
_A2 = {"effect_allele": "A2", "other_allele": "A1"}
_ALLELE1 = {"effect_allele": "Allele1", "other_allele": "Allele2"}
_ALLELE2 = {"effect_allele": "Allele2", "other_allele": "Allele1"}
_ALLELE1_OF_0 = {"effect_allele": "ALLELE1", "other_allele": "ALLELE0", "allele_frequency": "A1FREQ"}
_ALT = {"ref": "REF", "alt": "ALT"}
_PLINK_2 = {
    "effect_allele": "A1",
    "test": "TEST",
    "standard_error": "SE LOG(OR)_SE",
    "z": "Z_STAT T_STAT Z_OR_F_STAT T_OR_F_STAT",
    "n": "OBS_CT",
    "allele_frequency": "A1_FREQ",
}
_NAMED = {
    "effect_allele": "effect_allele EA tested_allele coded_allele",
    "other_allele": "other_allele non_effect_allele NEA OA non_coded_allele",
}

LAYOUTS = (
    # The harmoniser may have swapped the alleles, so its columns must never be mixed with the authors'.
    Layout(
        "GWAS-SSF (harmonised)",
        "hm_effect_allele hm_other_allele",
        {
            "contig": "hm_chrom",
            "position": "hm_pos",
            "rsid": "hm_rsid",
            "effect_allele": "hm_effect_allele",
            "other_allele": "hm_other_allele",
            "beta": "hm_beta",
            "odds_ratio": "hm_odds_ratio",
            "z": "",
            "allele_frequency": "hm_effect_allele_frequency",
        },
        build="GRCh38",
        rank=0,
    ),
    # The newer harmoniser swaps in place, but leaves `ref_allele` and `hazard_ratio` as they were.
    Layout(
        "GWAS-SSF (harmonised in place)",
        "hm_code hm_coordinate_conversion chromosome base_pair_location effect_allele",
        {**_NAMED, "odds_ratio": "odds_ratio"},
        rank=0,
    ),
    Layout("GWAS-SSF", "chromosome base_pair_location effect_allele", {**_NAMED, "ref_is": "ref_allele"}),
    Layout(
        "METAL",
        "MarkerName Allele1 Allele2 Effect|Zscore",
        {**_ALLELE1, "allele_frequency": "Freq1", "log10_p": "log(P)", "n": "N TotalSampleSize Weight"},
    ),
    Layout(
        "SAIGE",
        "Allele1 Allele2 AF_Allele2|AC_Allele2",
        {
            **_ALLELE2,
            "allele_frequency": "AF_Allele2",
            "n_cases": "N_case N.Cases N_event",
            "n_controls": "N_ctrl N.Controls N_censor",
        },
    ),
    Layout(
        "PLINK 1.9",
        "CHR SNP BP A1 NMISS|F_U",
        {**_A1, "test": "TEST", "z": "STAT", "n": "NMISS", "allele_frequency": "F_U"},
    ),
    Layout("PLINK 2", "ID REF ALT|ALT1 A1", {**_PLINK_2, "ref": "REF", "alt": "ALT ALT1"}),
    Layout("PLINK 2", "ID A1 AX|OMITTED|OBS_CT", {**_PLINK_2, "other_allele": "AX OMITTED"}, rank=2),
    Layout(
        "REGENIE",
        "CHROM GENPOS ALLELE0 ALLELE1 LOG10P",
        {**_ALLELE1_OF_0, "position": "GENPOS", "test": "TEST", "error_code": "EXTRA"},
    ),
    # `Effect` is an odds ratio or a beta, as the trait is binary or not, so the caller must say which.
    Layout(
        "REGENIE HTP",
        "Name Chr Pos Ref Alt Model Effect LCI_Effect",
        {**_ALT, "rsid": "Name", "beta": "", "allele_frequency": "AAF"},
    ),
    Layout(
        "BOLT-LMM",
        "BP ALLELE1 ALLELE0 P_BOLT_LMM|P_BOLT_LMM_INF|P_LINREG",
        {**_ALLELE1_OF_0, "p_value": "P_BOLT_LMM P_BOLT_LMM_INF P_LINREG"},
    ),
    Layout(
        "GEMMA",
        "rs ps allele1 allele0 p_wald|p_lrt|p_score",
        {
            **_ALLELE1_OF_0,
            "rsid": "rs",
            "position": "ps",
            "p_value": "p_wald p_lrt p_score",
            "n": "n_obs",
            "allele_frequency": "af",
        },
    ),
    Layout("GCTA", "SNP A1 A2 freq b se p", {**_A1, "allele_frequency": "freq"}),
    Layout("fastGWA", "CHR SNP POS A1 A2 AF1", {**_A1, "allele_frequency": "AF1"}),
    Layout("LDSC", "SNP A1 A2 Z N", _A1, rank=2),  # its FRQ may be the minor allele's
    *map(_make_pan_ukb_layout, POPULATIONS),
    Layout(
        "Neale lab",
        "variant minor_allele|n_complete_samples beta pval",
        {
            "variant": "variant",
            "frequency_allele": "minor_allele",
            "allele_frequency": "minor_AF",
            "n": "n_complete_samples",
        },
        build="GRCh37",
    ),
    Layout(
        "FinnGen",
        "chrom pos ref alt rsids mlogp sebeta",
        {**_ALT, "allele_frequency": "af_alt"},
        build="GRCh38",
    ),
    Layout(
        "GLGC 2013",
        "SNP_hg19 A1 A2",
        {**_A1, "variant": "SNP_hg19", "allele_frequency": "Freq.A1.1000G.EUR"},
        build="GRCh37",
    ),
    Layout(
        "GLGC 2021",
        "CHROM POS_b37 REF ALT EFFECT_SIZE",
        {
            **_ALT,
            "position": "POS_b37",
            "neg_log10_p": "pvalue_neg_log10",
            "allele_frequency": "POOLED_ALT_AF",
        },
        build="GRCh37",
    ),
    Layout("GIANT", "MarkerName Allele1 Allele2 b", {**_ALLELE1, "allele_frequency": "Freq.Allele1*"}),
    Layout("GIANT", "SNP Tested_Allele Other_Allele", {**_NAMED, "allele_frequency": "Freq_Tested_Allele*"}),
    Layout(
        "PGC daner",
        "SNP A1 A2 FRQ_A_* FRQ_U_*",
        {**_A1, "allele_frequency": "FRQ_U_*"},
    ),
    Layout(
        "GWAS-VCF",
        "CHROM POS ID REF ALT QUAL FILTER INFO FORMAT",
        {
            **_ALT,
            "beta": "ES",
            "z": "EZ",
            "neg_log10_p": "LP",
            "allele_frequency": "AF",
            "n": "SS",
            "error_code": "FILTER",
        },
    ),
    # No maker's header. Where the makers disagree on a name, two layouts fit and the header is ambiguous.
    Layout(
        "generic", "effect_allele|EA|tested_allele|coded_allele", {**_NAMED, **_ALT, "test": "TEST"}, rank=3
    ),
    Layout("generic A1", "A1 A2", {**_A1, "test": "TEST"}, rank=4),
    Layout("generic A2", f"A1 A2 {_A2_FREQUENCY}", _A2, rank=4),
    Layout("generic A1", "A1 A0", {**_A1, "other_allele": "A0", "test": "TEST"}, rank=4),
    Layout(
        "generic ALT",
        "REF ALT",
        {
            **_ALT,
            "test": "TEST",
            "allele_frequency": "ALT_FREQ ALT_AF AF_ALT AAF EAF effect_allele_frequency",
        },
        rank=4,
    ),
    Layout("like REGENIE", "ALLELE1 ALLELE0", {**_ALLELE1_OF_0, "test": "TEST"}, rank=4),
    Layout("like METAL", "Allele1 Allele2", _ALLELE1, rank=4),
    Layout("like SAIGE", "Allele1 Allele2", _ALLELE2, rank=4),
    Layout("p-values", "", {"test": "TEST"}, rank=5),
)
