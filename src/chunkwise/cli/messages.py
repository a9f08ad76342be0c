"""Messages go to standard error, one line each, so that standard output holds only results."""

import sys

from chunkwise.views.printable import one_line


def say(message: str) -> None:
    print(one_line(message), file=sys.stderr)
