"""Export of a model Table as a scoring file."""

from ...runtime import conversion, filesystem, hail_internals, output_kinds
from ...runtime.atomic_output import write_atomically
from ...runtime.lazy_hail import hl
from ...variants import reference_genome as genomes
from . import writer


def export_model(
    model: hl.Table, path: filesystem.PathLike, *, name: str | None, trait: str | None, overwrite: bool
) -> None:
    """Collect `model` and write it to `path` atomically. `name` and `trait` default to its globals."""
    row = set(model.row)
    with write_atomically(path, output_kinds.SCORING_FILE, overwrite=overwrite) as temporary_path:
        ht = model.key_by()
        locus = ht.locus if "locus" in row else hl.missing(hl.tstruct(contig=hl.tstr, position=hl.tint32))
        with hail_internals.translate_hail_errors("reading the model"):
            frame = conversion.convert_to_pandas(
                ht,
                contig=locus.contig,
                position=locus.position,
                ref=ht.alleles[0],
                alt=ht.alleles[1],
                rsid=ht.rsid if "rsid" in row else hl.missing(hl.tstr),
                effect=ht.effect,
                allele_frequency=ht.allele_frequency
                if "allele_frequency" in row
                else hl.missing(hl.tfloat64),
                **({"genetic_model": ht.genetic_model} if "genetic_model" in row else {}),
            )
            default_fields = [
                field
                for field, argument in (("name", name), ("trait", trait))
                if not argument and field in ht.globals
            ]
            defaults = hl.eval(ht.index_globals().select(*default_fields)) if default_fields else {}
        genome = genomes.get_locus_genome(locus)
        with filesystem.stage_output(temporary_path) as local:
            writer.write_scoring_file(
                frame,
                local,
                genome_build=genome.name if genome else None,
                name=name or defaults.get("name") or writer.get_default_name(path),
                trait=trait or defaults.get("trait"),
            )
