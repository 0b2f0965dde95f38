"""Small seeded studies, and independent writers for each genotype format."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

COMPLEMENT = str.maketrans("ACGT", "TGCA")


@dataclass
class Study:
    variants: pd.DataFrame  # contig, position, rsid, ref, alt
    dosages: np.ndarray  # samples by variants, NaN where missing
    samples: pd.DataFrame  # indexed by ID

    def select(self, samples=slice(None), variants=slice(None)):
        frame = self.variants.iloc[variants].reset_index(drop=True)
        return Study(frame, self.dosages[samples][:, variants], self.samples.iloc[samples])

    def swap_alleles(self, mask=True):
        v = self.variants
        frame = v.assign(ref=np.where(mask, v.alt, v.ref), alt=np.where(mask, v.ref, v.alt))
        return replace(self, variants=frame, dosages=np.where(mask, 2 - self.dosages, self.dosages))

    def flip_strand(self, mask=True):
        def flip(alleles):
            return np.where(mask, [allele.translate(COMPLEMENT)[::-1] for allele in alleles], alleles)

        return replace(
            self, variants=self.variants.assign(ref=flip(self.variants.ref), alt=flip(self.variants.alt))
        )

    def write_plink(self, prefix):
        Path(f"{prefix}.fam").write_text("".join(f"0 {s} 0 0 0 -9\n" for s in self.samples.index))
        rows = (f"{v.contig} {v.rsid} 0 {v.position} {v.alt} {v.ref}\n" for v in self.variants.itertuples())
        Path(f"{prefix}.bim").write_text("".join(rows))
        d = self.dosages.T
        bits = np.stack([np.isnan(d) | (d == 0), (d == 0) | (d == 1)], axis=2).reshape(len(d), -1)
        Path(f"{prefix}.bed").write_bytes(
            b"\x6c\x1b\x01" + np.packbits(bits, axis=1, bitorder="little").tobytes()
        )
        return str(prefix)

    def write_vcf(self, path):
        calls = np.array(["0/0", "0/1", "1/1", "./."])[np.nan_to_num(self.dosages.T, nan=3).astype(int)]
        rows = [
            f"{v.contig} {v.position} {v.rsid} {v.ref} {v.alt} . PASS . GT {' '.join(row)}"
            for v, row in zip(self.variants.itertuples(), calls, strict=True)
        ]
        return write_vcf(path, self.samples.index, rows)

    def to_matrix_table(self, hl, directory, n_partitions=3):
        mt = hl.import_vcf(self.write_vcf(directory / "study.vcf"), min_partitions=n_partitions)
        if len(self.samples.columns):
            rows = [
                {"s": s, **{name: None if pd.isna(value) else value for name, value in row.items()}}
                for s, row in self.samples.to_dict("index").items()
            ]
            types = {
                name: hl.tfloat64 if dtype.kind == "f" else hl.tstr
                for name, dtype in self.samples.dtypes.items()
            }
            mt = mt.annotate_cols(**hl.Table.parallelize(rows, hl.tstruct(s=hl.tstr, **types), key="s")[mt.s])
        return mt.checkpoint(str(directory / "study.mt"), overwrite=True)


def write_vcf(path, sample_ids, rows, version="4.2", header_lines=()):
    """Write a VCF and return its path. `rows` are its records, with spaces for tabs."""
    header = [
        f"##fileformat=VCFv{version}",
        *header_lines,
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        *(
            ['##FORMAT=<ID=FT,Number=1,Type=String,Description="">']
            if any(":FT" in row for row in rows)
            else []
        ),
        *(
            ['##FORMAT=<ID=DS,Number=A,Type=Float,Description="">']
            if any("DS " in row for row in rows)
            else []
        ),
        f"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {' '.join(sample_ids)}",
    ]
    Path(path).write_text("".join(line.replace(" ", "\t") + "\n" for line in [*header, *rows]))
    return str(path)


def convert_to_vds(hl, mt):
    """Convert `mt` to a VDS with rows only at non-reference sites, local alleles and reference blocks."""
    mt = mt.select_rows("rsid").select_cols()
    variants = mt.filter_entries(hl.coalesce(mt.GT.is_non_ref(), False))
    variants = variants.filter_rows(hl.agg.count() > 0)
    variants = variants.select_entries(LGT=variants.GT, LA=[0, 1])
    blocks = mt.filter_entries(hl.coalesce(mt.GT.is_hom_ref(), False))
    blocks = (
        blocks.select_entries(END=blocks.locus.position, LGT=blocks.GT).key_rows_by("locus").select_rows()
    )
    return hl.vds.VariantDataset(blocks.annotate_globals(ref_block_max_length=1), variants)


def read_plink(prefix):
    names = ["contig", "rsid", "cm", "position", "alt", "ref"]
    variants = pd.read_csv(f"{prefix}.bim", sep=r"\s+", names=names, dtype={"contig": str}).drop(columns="cm")
    ids = pd.read_csv(f"{prefix}.fam", sep=r"\s+", header=None, dtype=str)[1]
    rows = np.fromfile(f"{prefix}.bed", np.uint8, offset=3).reshape(len(variants), -1)
    bits = np.unpackbits(rows, axis=1, bitorder="little")[:, : 2 * len(ids)]
    return Study(
        variants, np.array([2, np.nan, 1, 0])[bits[:, ::2] + 2 * bits[:, 1::2]].T, pd.DataFrame(index=ids)
    )


def simulate_study(n=203, m=400, seed=0, missing=0.01):
    """Simulate a study in which every twentieth variant, flagged `c1`, has a large effect.

    Variant 1 is rare, and variant 2 has a low call rate.
    """
    rng = np.random.default_rng(seed)
    f = rng.uniform(0.08, 0.92, m)
    dosages = rng.binomial(2, f, (n, m)).astype(float)
    c1 = np.arange(m) % 20 == 0
    effects = rng.normal(0, np.where(c1, np.sqrt(0.35 / c1.sum()), np.sqrt(0.3 / m)))
    age, sex = rng.normal(50, 10, n), rng.integers(0, 2, n).astype(float)
    y = (
        (dosages - 2 * f) / np.sqrt(2 * f * (1 - f)) @ effects
        + 0.02 * age
        + 0.3 * sex
        + rng.normal(0, 0.6, n)
    )
    dosages[rng.random((n, m)) < missing] = np.nan
    dosages[:, 1] = np.arange(n) == 5
    dosages[: n // 5, 2] = np.nan
    alleles = np.array([("A", "G"), ("C", "T"), ("G", "T"), ("C", "A")])[rng.integers(0, 4, m)]
    variants = pd.DataFrame(
        {
            "contig": np.array(["1", "2", "10"])[3 * np.arange(m) // m],
            "position": 10_000 + 1_000 * np.arange(m),
            "rsid": [f"rs{j + 1}" for j in range(m)],
            "ref": alleles[:, 0],
            "alt": alleles[:, 1],
            "c1": c1,
        }
    )
    ids = [f"p{i}" for i in rng.permutation(n)]  # not in the order of their keys
    return Study(variants, dosages, pd.DataFrame({"y": y, "age": age, "sex": sex}, ids))


def get_effects(model, study):
    """Return the model's effects in the order of the study's variants, with NaN where it has none."""
    ht = model.key_by()
    return (
        pd.Series({row.rsid: row.effect for row in ht.select("rsid", "effect").collect()})
        .reindex(study.variants.rsid)
        .to_numpy()
    )


def get_scores(scores, study):
    return pd.Series({row.s: row.score for row in scores.collect()})[study.samples.index].to_numpy()


def get_variances(hl, model, field="estimate"):
    return np.array([value[field] for value in hl.eval(model.variance_components).values()])


def assert_close(actual, expected, tolerance):
    """Assert equality to within `tolerance` times the largest absolute expected value."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))
