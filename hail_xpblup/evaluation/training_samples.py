"""The check that no test sample was used in training."""

import os
import re
import unicodedata
from collections.abc import Collection

import pandas as pd

from ..errors import InputError
from ..genotypes.opening import as_genotypes
from ..runtime.lazy_hail import hl
from ..samples import sample_values
from ..stats.evaluation import disclosure
from .input_types import TrainingInput

Tokens = tuple[str, ...]
_REDUNDANT_FAMILY_ID = re.compile(r"0[_:\s](.+)|(.+)[_:\s]\2")  # 0_IID or IID_IID


def check_training_samples(test_ids: Collection[str], training: TrainingInput) -> str:
    """Raise InputError if `training` has any of `test_ids`. Return why that could not be checked, or ""."""
    if training is None:
        return "no training samples were given (training, --training or --training-ids)"
    if isinstance(training, pd.Series | pd.DataFrame):  # a wrong guess would let the overlap through
        raise InputError("training could mean the index or the values. Pass the IDs as a list.")
    if isinstance(training, str | os.PathLike | hl.vds.VariantDataset):
        training = as_genotypes(training)
    training_ids = set(sample_values.get_sample_ids(training))
    if not training_ids:
        raise InputError("training holds no samples. Give the training cohort, or leave it out.")
    if count := len(training_ids.intersection(test_ids)):
        raise InputError(
            f"Some test samples ({disclosure.format_count(count)}) were in training, which inflates the accuracy. "
            "Leave them out: score with open_genotypes(x, remove=...) (--remove), or filter the scores, as "
            "with scores.anti_join(training_table)."
        )

    test_keys, training_keys = ({_tokenize_id(text) for text in ids} for ids in (test_ids, training_ids))
    test_suffixes = _list_suffixes(test_keys, training_keys)
    training_suffixes = _list_suffixes(training_keys, test_keys)
    if matches := test_keys & (training_keys | training_suffixes) or test_suffixes & training_keys:
        raise InputError(
            f"Some test IDs ({disclosure.format_count(len(matches))}) match training IDs but for letter case, "
            "punctuation, leading zeros or a family ID (FID_IID). Spell both in the same way, and leave the "
            "training samples out of the test set. If these are different samples, give them distinct IDs."
        )
    test_formats = set(map(_get_id_format, test_keys | test_suffixes))
    if test_formats.isdisjoint(map(_get_id_format, training_keys | training_suffixes)):
        return "the training IDs have another format than the test IDs, so one sample could be in both"
    return ""


def _tokenize_id(sample_id: str) -> Tokens:
    """Split at punctuation, and normalise case, Unicode form, number format and a redundant family ID.

    This is looser than the matching in `formats.sample_ids`: a false match here only raises an error.
    """
    text = re.sub(r"^(\d+)\.0$", r"\1", unicodedata.normalize("NFKC", sample_id).casefold().strip())
    if match := _REDUNDANT_FAMILY_ID.fullmatch(text):
        text = match[1] or match[2]
    return tuple(token.lstrip("0") or "0" for token in re.findall(r"[^\W_]+", text)) or (text,)


def _get_id_format(tokens: Tokens) -> Tokens:
    """Return the pattern of letters and digits, such as ("a0",) for HG00096."""
    return tuple(re.sub(r"\d+", "0", re.sub(r"\D+", "a", token)) for token in tokens)


def _list_suffixes(keys: set[Tokens], other_keys: set[Tokens]) -> set[Tokens]:
    """Return what may be the IID in each of `keys` whose format is absent from `other_keys`."""
    other_formats = set(map(_get_id_format, other_keys))
    return {
        key[start:]
        for key in keys
        if _get_id_format(key) not in other_formats
        for start in range(1, len(key))
    }
