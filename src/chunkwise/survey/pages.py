"""The pages that participants see. A template is handed only what may reach a browser."""

import re
from itertools import pairwise

from fastapi.responses import HTMLResponse

from chunkwise.study.wording import StudyTexts
from chunkwise.text.spans import Span
from chunkwise.views.templating import script_named, templates
from chunkwise.web.access import headers_for

_SCRIPT, _SCRIPT_HASH = script_named("survey.js")
HEADERS = headers_for(_SCRIPT_HASH)


def page(kind: str, wording: StudyTexts, status: int = 200, **shown: object) -> HTMLResponse:
    template = templates().get_template("survey.html")
    html = template.render(kind=kind, title=wording.title, script=_SCRIPT, **shown)
    return HTMLResponse(html, status, HEADERS)


def paragraphs(text: str) -> list[str]:
    return re.split(r"\n\s*\n", text.strip())


def pieces(text: str, marked: list[Span]) -> list[str]:
    """Return the text cut so that every second piece is a highlight."""
    edges = [0, *(edge for span in marked for edge in span), len(text)]
    return [text[start:end] for start, end in pairwise(edges)]
