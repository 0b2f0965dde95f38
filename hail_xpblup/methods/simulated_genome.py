"""Simulated genotypes, kept as PLINK files so that any number of traits can use them."""

from ..arguments import check_integer
from ..errors import InputError
from ..runtime import filesystem, output_kinds, scratch
from ..runtime.atomic_output import write_atomically
from ..simulation import ancestry
from ..simulation.genome import SimulatedGenome
from ..simulation.genome_writer import write_genome


def simulate_genome(
    path: filesystem.PathLike | None = None,
    *,
    n_regions: int = 600,
    variants_per_region: int = 242,
    n_training: int = 1_600,
    n_test: int = 4_000,
    n_gwas_panel: int = 3_000,
    n_reference: int = 1_000,
    n_european_training: int = 0,
    n_genealogies: int = 200,
    seed: int = 0,
    overwrite: bool = False,
) -> SimulatedGenome:
    """Simulate the genotypes of an African target population and a European auxiliary one.

    Examples
    --------
    >>> genome = xp.simulate_genome("genome", seed=1)
    >>> studies = [xp.simulate("shared", genome=genome, seed=i) for i in range(20)]

    Notes
    -----
    Unlinked regions of 1 Mb come from msprime, under the model OutOfAfrica_3G09 (YRI and CEU). Each keeps
    a random set of its variants with a minor allele frequency of at least 1% in both populations. The
    regions are spread over the autosomes of GRCh37. The defaults are a fifth of the XP-BLUP paper's study.

    Needs the extra ``hail-xpblup[simulate]``.

    Parameters
    ----------
    path
        The directory to write, which `simulate` takes as `genome`. By default, scratch space that lasts
        until Python exits.
    n_regions, variants_per_region
        The number of regions, and of variants in each.
    n_training, n_test
        The numbers of training and test samples, from the target population.
    n_gwas_panel
        The number of European samples whose LD generates the auxiliary GWAS, whatever its sample size.
    n_reference, n_european_training
        The numbers of further European samples, for an LD reference and a training cohort. Either may be 0.
    n_genealogies
        The maximum number of genealogies to simulate. Further regions reuse them, with new mutations and
        a new random assignment of haplotypes to samples.
    seed
        Random seed. The same arguments and version of msprime give the same genotypes.
    overwrite
        Replace an earlier simulated genome at `path`.
    """
    parameters = {
        name: check_integer(name, value, minimum)
        for name, value, minimum in (
            ("n_regions", n_regions, 1),
            ("variants_per_region", variants_per_region, 1),
            ("n_training", n_training, 2),
            ("n_test", n_test, 2),
            ("n_gwas_panel", n_gwas_panel, 2),
            ("n_reference", n_reference, 0),
            ("n_european_training", n_european_training, 0),
            ("n_genealogies", n_genealogies, 1),
            ("seed", seed, 0),
        )
    }
    if n_regions > 20_000 or variants_per_region > 5_000:
        raise InputError(
            f"n_regions={n_regions} or variants_per_region={variants_per_region} is too large: "
            "a genome has at most 20,000 regions of 5,000 variants."
        )
    ancestry.require_msprime()
    path = scratch.create_path() if path is None else path
    with (
        write_atomically(path, output_kinds.SIMULATED_GENOME, overwrite=overwrite) as temporary_path,
        filesystem.stage_output(temporary_path) as directory,
    ):
        directory.mkdir()
        write_genome(directory, parameters)
    return SimulatedGenome(path)
