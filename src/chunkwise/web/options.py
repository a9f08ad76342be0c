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
        100_000, "Refuse a text or a row with more characters.", whole(1, MOST_CHARACTERS)
    )
    max_calls: int = option(
        10_000, "Refuse a request that could take more model calls.", whole(1, MOST_CALLS)
    )
    max_rows: int = option(
        1000, "For a table: refuse a list of more rows than this.", whole(1, 100_000)
    )
    max_jobs: int | None = option(
        None, "The most requests to work on at once; by default 32, or 128 for rows.", whole(1, 256)
    )
    max_rate: int | None = option(
        None,
        "The most requests a second from one address; by default 30, or 1,000 for rows.",
        whole(1),
    )
    deadline: int | None = option(
        None,
        "Give up a request if a batch of its calls takes more seconds; by default 20 to 120, "
        "and more for a model that is seen to be slow.",
        whole(1, 86_400),
        metavar="SECONDS",
    )

    def __post_init__(self) -> None:
        check_each(self)


@dataclass(frozen=True)
class AnswerOptions:
    """What the answer on a served row holds."""

    top: int = option(4, "The most reasons for a row, unless a request gives k.", whole(1))
    columns: bool = option(
        False, "Find each reason's main column even if that takes many more model calls."
    )
    id_column: str | None = option(None, "The column of ids, which answers repeat.")

    def __post_init__(self) -> None:
        check_each(self)
