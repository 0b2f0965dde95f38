"""Checks of simple arguments."""

from numbers import Integral

from .errors import InputError


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    """Raise InputError unless `value`, the argument `name`, is one of `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def check_integer(name: str, value: object, minimum: int) -> int:
    """Return `value` as an int. Raise InputError unless it is an integer of at least `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)
