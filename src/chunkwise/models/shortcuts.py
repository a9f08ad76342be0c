"""Fast routes to a model's answers, and the record of whether each was taken."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ShortcutUse:
    """Whether an explanation took one fast route, such as "word counts", and if not, why not."""

    name: str
    used: bool
    reason: str | None = None


class Declined(Exception):
    """A shortcut does not suit this model or input. The message is the reason, as a clause.

    The caller takes the ordinary route, and records the reason in a ``ShortcutUse``.
    """
