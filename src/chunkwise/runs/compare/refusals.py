"""Why two runs cannot be compared."""

from collections.abc import Mapping

from chunkwise.errors import InputError, brief


def refusal(reason: str) -> InputError:
    return InputError(f"These runs cannot be compared: {reason}")


def check_alike(first: Mapping[str, object], second: Mapping[str, object]) -> None:
    """Both map the name of an option to what it was. Under two settings, values mean two things."""
    if names := [name for name in first if first[name] != second[name]]:
        unlike = (f"{n} is {brief(first[n])} in the first and {brief(second[n])}" for n in names)
        raise refusal(
            f"{' in the second; '.join(unlike)} in the second, so their values answer different "
            f"questions. Make both with the same {' and '.join(names)}, in a new folder."
        )
