"""The class of all commands: it checks the form of a command line, and prints the help in sections."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from ..errors import InputError

# The options that replace those of PLINK, GCTA and REGENIE. Click would suggest an unrelated, similarly spelled one.
_REPLACEMENTS = {
    "--genotypes": "--bfile --pfile --bpfile --bed --pgen --bgen --vcf",
    "--sample-file": "--sample",
    "--pheno": "--phenoFile",
    "--trait": "--pheno-name --mpheno --phenoCol --phenoColList",
    "--covar": "--qcovar --covarFile",
    "--covar-name": "--covarCol --covarColList",
    "--categorical": "--catCovarList",
    "--min-maf": "--maf",
    "--pcs": "--pca",
    "--model": "--score",
}
# An option that is not listed, or is required, is in the first section.
_FIRST_SECTION = "Options"
_SECTIONS = {
    "Phenotypes and covariates": "--trait --covar --covar-name --categorical --id-column --missing --prevalence "
    "--pcs --pc-file",
    "Auxiliary GWAS": "--sumstats --column --population --sumstats-genome --allow-overlap",
    "XP-Bayes": "--ld-reference --ld-reference-genome --annotations --score --target --chains",
    "Variant classes (C1 has the variants with evidence in the GWAS)": "--snplist --p-threshold --locfdr "
    "--genomic-control --folds --tiers --tier-by --class --add-classes",
    "Fixed genetic effects": "--fixed-variants --fixed-score",
    "Genotypes": "--genotypes --sample-file --reference-genome --chain --fasta --keep --remove --extract "
    "--exclude --min-maf --min-call-rate --min-imputation-r2 --thin",
    "Execution": "--engine --solver --seed --max-iterations --resume --overwrite --tmp-dir --help",
}


class Command(TyperCommand):
    """A command whose usage errors name their remedy, and whose options are listed by subject."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._reject_foreign_options(args)
        _, extra_arguments, options = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(options).items():
            # Click would keep the last value only.
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise InputError(
                    f"{option.opts[0]} was given {count} times, but takes one value. Give it once."
                )
        if extra_arguments and "--help" not in args:
            raise InputError(
                f"{extra_arguments[0]!r} belongs to no option. An option takes one value: repeat it for several, "
                "and quote a pattern so that the shell does not expand it, as in 'chr*.pgen'."
            )
        return super().parse_args(ctx, args)

    def _reject_foreign_options(self, args: list[str]) -> None:
        """Raise InputError if `args` has another program's name for one of this command's options."""
        flags = {option.opts[0] for option in self.params}
        for name in (argument.partition("=")[0] for argument in args):
            for flag, foreign_names in _REPLACEMENTS.items():
                if name in foreign_names.split() and name not in flags and flag in flags:
                    raise InputError(f"There is no option {name}. Use {flag}.")

    def format_options(self, ctx: Any, formatter: Any) -> None:
        titles = {flag: title for title, flags in _SECTIONS.items() for flag in flags.split()}
        records: dict[str, list] = {title: [] for title in (_FIRST_SECTION, *_SECTIONS)}
        for option in self.get_params(ctx):
            title = _FIRST_SECTION if option.required else titles.get(option.opts[0], _FIRST_SECTION)
            records[title].append(option.get_help_record(ctx))
        for title, section_records in records.items():
            if section_records:
                with formatter.section(title):
                    formatter.write_dl(section_records)
