"""The token and a URL's credentials, and hiding them where a server repeats them."""

import os
import re
from base64 import b64encode

import httpx

from chunkwise.errors import ModelError, brief

TOKEN_VARIABLE = "CHUNKWISE_API_TOKEN"
_TELLING = 12  # so many characters of a secret are not in a reply by chance
_SEARCHED = 10_000  # characters, far more than are ever quoted


def token() -> str:
    found = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (found.isascii() and found.isprintable()):
        raise ModelError(f"{TOKEN_VARIABLE} has characters that no header can hold; set it again.")
    return found


def quoted(text: str, url: httpx.URL) -> str:
    """Return a server's words as they may be put in a message, which a run may store."""
    text = _unescaped(text[:_SEARCHED])
    for secret in sorted(_secrets(url), key=len, reverse=True):
        text = re.sub(_spellings(secret), "***", text)
    return brief(re.sub(r"\b(Basic|Bearer) [^\s\"']{8,}", r"\1 ***", text), 160)


def holds_secret(text: str, url: httpx.URL) -> bool:
    text = _unescaped(text)
    return any(re.search(_spellings(it), text) for it in _secrets(url) if len(it) >= _TELLING)


def _unescaped(text: str) -> str:
    """JSON may write any character by its number, even a letter."""
    return re.sub(r"\\{1,4}u00([2-7][0-9a-fA-F])", lambda it: chr(int(it[1], 16)), text)


def _secrets(url: httpx.URL) -> set[str]:
    login = f"{url.username}:{url.password}" if url.userinfo else ""
    headers = [f"Bearer {token()}"] if token() else []
    headers += [f"Basic {_base64(login)}"] if login else []
    # A name without a password is itself the key.
    secrets = [token(), _base64(token()), url.password or url.username, _base64(login), *headers]
    values = [value for _, value in url.params.multi_items() if len(value) >= 8]
    return set(filter(None, [*secrets, url.query.decode(), *values]))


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
    cut_short = re.escape(secret[:_TELLING]) + r"[^\s\"']*" if len(secret) > _TELLING else ""
    return "|".join(filter(None, [re.escape(secret), escaped, cut_short]))
