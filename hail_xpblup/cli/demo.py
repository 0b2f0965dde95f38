"""hail-xpblup demo: a small simulated study."""

import tempfile

import hail_xpblup as xp

from . import options
from .session import start_session

_TRAINING_SAMPLE_COUNT = 2_000


def demo(seed: options.Seed = 1) -> None:
    """Compare the three methods on simulated data."""
    with start_session(None):
        _compare_methods(seed)


def _compare_methods(seed: int) -> None:
    """Fit GBLUP, XP-BLUP and XP-Bayes to a simulated study, and print their accuracy in test samples."""
    import hail as hl
    import numpy as np
    import pandas as pd

    from ..formats import plink
    from ..genotypes.packed.encoding import pack_calls
    from ..runtime import conversion
    from ..simulation import toy_study

    hl.current_backend()  # starts Hail now, so that an unusable Java is reported before any work
    study = toy_study.simulate_toy_study(seed)
    variant_count, sample_count = study.dosages.shape
    sample_ids, variant_ids = (
        [f"sample{i}" for i in range(sample_count)],
        [f"snp{j}" for j in range(variant_count)],
    )
    variants = pd.DataFrame(
        {
            "contig": "1",
            "position": 1_000 * np.arange(1, variant_count + 1),
            "ref": "A",
            "alt": "G",
            "rsid": variant_ids,
        }
    )
    trait = pd.Series(study.trait, sample_ids, name="trait")
    gwas = conversion.convert_to_hail(
        pd.DataFrame({"rsid": variant_ids, "z": study.auxiliary_z, "p_value": study.auxiliary_p_values})
    )
    sumstats = gwas.annotate(alleles=hl.array(["A", "G"]))

    with tempfile.TemporaryDirectory() as directory:
        plink.write_plink(f"{directory}/target", sample_ids, variants, [pack_calls(study.dosages)])
        reference_ids = [f"other{i}" for i in range(study.reference_dosages.shape[1])]
        plink.write_plink(
            f"{directory}/reference", reference_ids, variants, [pack_calls(study.reference_dosages)]
        )
        genotypes = xp.open_genotypes(f"file://{directory}/target")
        with xp.prepare(xp.open_genotypes(genotypes, keep=sample_ids[:_TRAINING_SAMPLE_COUNT])) as cohort:
            models = {
                "GBLUP": xp.gblup(y=trait, x=cohort),
                "XP-BLUP": xp.xpblup(y=trait, x=cohort, sumstats=sumstats),
                "XP-Bayes": xp.xpbayes(
                    y=trait, x=cohort, sumstats=sumstats, ld_reference=f"file://{directory}/reference"
                ),
            }
        scores = xp.score(
            x=xp.open_genotypes(genotypes, keep=sample_ids[_TRAINING_SAMPLE_COUNT:]), model=models
        )
        rows = scores.collect()

    print(f"\nTrained on {_TRAINING_SAMPLE_COUNT:,} simulated samples, with a GWAS of another population.")
    print(f"Correlation with the trait in {len(rows):,} test samples:")
    for name in models:
        accuracy = np.corrcoef([row.score[name] for row in rows], trait[[row.s for row in rows]])[0, 1]
        print(f"  {name:<8} {accuracy:.2f}")
    print("Choose XP-Bayes for accuracy, and XP-BLUP for REML's variance components.")
