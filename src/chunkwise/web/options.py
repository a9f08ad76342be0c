"""The options of the two servers, which the command line reads without importing FastAPI."""

from dataclasses import dataclass

from chunkwise.attribution.estimators import MOST_CALLS
from chunkwise.options import check_each, option, whole
from chunkwise.text.document import MOST_CHARACTERS


@dataclass(frozen=True)
class AddressOptions:
    """Where a server listens, and the name that it is reached by."""

    host: str = option("127.0.0.1", "The address to listen on.", metavar="ADDRESS")
    port: int = option(8000, "The port to listen on; 0 picks a free one.", whole(0, 65535))
    public_name: str | None = option(
        None, "Behind a proxy: the host name or address that people will open."
    )

    def __post_init__(self) -> None:
        check_each(self)


@dataclass(frozen=True)
class WorkbenchLimits:
    """The most that clients may ask of the workbench's model."""

    max_characters: int = option(
        100_000, "Refuse a text with more characters than this.", whole(1, MOST_CHARACTERS)
    )
    max_calls: int = option(
        10_000, "Refuse a request that could take more model calls.", whole(1, MOST_CALLS)
    )
    max_jobs: int = option(32, "The most requests to work on at once.", whole(1, 256))

    def __post_init__(self) -> None:
        check_each(self)
