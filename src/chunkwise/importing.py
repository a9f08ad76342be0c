"""Objects that users name as ``package.module:object``."""

import re
import sys
from importlib import import_module
from operator import attrgetter
from pathlib import Path

from chunkwise.errors import ChunkwiseError, describe

IMPORT_PATH = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def imported(name: str, error_type: type[ChunkwiseError]) -> object:
    """Import the object of that name, looking first in the current folder."""
    module, attribute = name.split(":")
    here = str(Path.cwd())
    sys.path.insert(0, here)  # as `python -m` would find it
    try:
        return attrgetter(attribute)(import_module(module))
    except Exception as error:
        raise error_type(
            f"Could not import {name} ({describe(error)}). Give package.module:object, with the "
            "module installed or in this folder."
        ) from error
    finally:
        sys.path.remove(here)
