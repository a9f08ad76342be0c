"""The token, headers and a URL's credentials, and hiding them where a server repeats them."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress

import httpx

from chunkwise.errors import InputError, ModelError, brief

TOKEN_VARIABLE = "CHUNKWISE_API_TOKEN"
_DISTINCTIVE_LENGTH = 12  # this many characters of a secret do not occur in a reply by chance
_SEARCHED = 10_000  # characters, far more than are ever quoted
_CREDENTIAL = re.compile(r"auth|key|token(?!s|iz)|secret|passw|cookie|sig|credential|^code$", re.I)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def token_for(url: httpx.URL) -> str:
    """Return the bearer token for a URL, from the environment, or the empty string."""
    variables = [TOKEN_VARIABLE]
    # OpenAI's key goes to OpenAI alone, and not to other servers that share its protocol.
    if (url.scheme, url.host) == ("https", "api.openai.com"):
        variables.append("OPENAI_API_KEY")
    for variable in variables:
        if found := os.environ.get(variable, "").strip():
            if not _fits_a_header(found):
                raise ModelError(
                    f"{variable} has characters that no header can hold; set it again."
                )
            return found
    return ""


def is_credential(name: str) -> bool:
    """Say whether a header or a field is named as if it said who asks, and not what is asked."""
    return bool(_CREDENTIAL.search(name))


def read_headers(given: object) -> dict[str, str]:
    """Read a mapping, its JSON, or lines of "Name: value". No message repeats any of it."""
    if isinstance(given, str) and given.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            given = json.loads(given)
    elif isinstance(given, str):
        with suppress(ValueError):
            given = dict(line.split(":", 1) for line in given.strip().splitlines())
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and isinstance(value, str) and _HEADER_NAME.fullmatch(name.strip())
        for name, value in given.items()
    ):
        raise InputError(
            '`headers=` must give each header\'s name and its value as strings: {"X-Api-Key": '
            '"${MY_KEY}"}, or the line "X-Api-Key: ${MY_KEY}".'
        )
    headers = {
        name.strip().lower(): re.sub(r"\$\{(\w+)\}", _from_environment, value).strip()
        for name, value in given.items()
    }
    for name, value in headers.items():
        if not _fits_a_header(value):
            raise InputError(f"The header {name} has characters that no header can hold.")
    return headers


class Secrets:
    """The credentials of one endpoint, which are starred out of whatever the server says."""

    def __init__(self, url: httpx.URL, headers: Mapping[str, str], keys: Sequence[str]) -> None:
        self._url, self._keys = url, list(keys)
        for name, value in headers.items():
            if is_credential(name) or len(value) >= 8:
                # Also without a scheme such as Bearer, or a cookie's name.
                self._keys += [value, *(it for it in re.split(r"[ =;,]", value) if len(it) >= 8)]

    def quoted(self, text: str) -> str:
        """Return a server's words as they may be put in a message, which a run may store."""
        return brief(self.hidden(text), 160)

    def hidden(self, text: str) -> str:
        text = _unescaped(text[:_SEARCHED])
        for secret in sorted(self._all(), key=len, reverse=True):
            text = re.sub(_spellings(secret), "***", text)
        return re.sub(r"\b(Basic|Bearer) [^\s\"']{8,}", r"\1 ***", text)

    def are_in(self, text: str) -> bool:
        text = _unescaped(text)
        return any(
            re.search(_spellings(it), text) for it in self._all() if len(it) >= _DISTINCTIVE_LENGTH
        )

    def _all(self) -> set[str]:
        url, token = self._url, token_for(self._url)
        login = f"{url.username}:{url.password}" if url.userinfo else ""
        headers = [f"Bearer {token}"] if token else []
        headers += [f"Basic {_base64(login)}"] if login else []
        keys = [spelt for key in (token, *self._keys) for spelt in (key, _base64(key))]
        # A name without a password is itself the key.
        secrets = [*keys, url.password or url.username, _base64(login), *headers]
        values = [value for _, value in url.params.multi_items() if len(value) >= 8]
        return set(filter(None, [*secrets, url.query.decode(), *values]))


def _fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def _from_environment(found: re.Match[str]) -> str:
    if not (value := os.environ.get(found[1], "").strip()):
        raise InputError(f"A header needs the environment variable {found[1]}; set it.")
    return value


def _unescaped(text: str) -> str:
    """Undo JSON's numeric escapes, which may stand for any character, even a letter."""
    return re.sub(r"\\{1,4}u00([2-7][0-9a-fA-F])", lambda it: chr(int(it[1], 16)), text)


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()


def _spellings(secret: str) -> str:
    """Return a pattern for a secret as it is, escaped, or cut short.

    JSON, URLs and HTML each escape in their own way, but as a rule leave letters and digits alone.
    """
    escaped = re.sub(
        r"[^A-Za-z0-9]+",
        lambda run: f".{{1,{12 * len(run[0])}}}?",
        re.sub(r"^[^A-Za-z0-9]+|[^A-Za-z0-9]+$", "", secret),
    )
    cut_short = ""
    if len(secret) > _DISTINCTIVE_LENGTH:
        cut_short = re.escape(secret[:_DISTINCTIVE_LENGTH]) + r"[^\s\"']*"
    return "|".join(filter(None, [re.escape(secret), escaped, cut_short]))
