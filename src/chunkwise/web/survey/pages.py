"""The pages that participants see, and the forms that those pages post.

A template is handed only what may reach a browser.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import chain, pairwise
from urllib.parse import parse_qsl, quote

from fastapi import Request
from fastapi.responses import HTMLResponse

from chunkwise.study.store import CONDITIONS, Study
from chunkwise.study.wording import StudyTexts
from chunkwise.text.markup import BLOCK_TAG, INLINE_TAG, html_to_text, is_html
from chunkwise.text.spans import Span
from chunkwise.views.html import script_named, templates
from chunkwise.web.guard import read_body

_SCRIPT, SCRIPT_HASH = script_named("survey.js")
_LARGEST_FORM = 4096  # bytes


class Pages:
    """A study's pages. In the owner's ``preview`` of a condition, no form stores anything."""

    def __init__(self, study: Study, wording: StudyTexts, preview: str | None = None) -> None:
        self._study, self._wording, self._preview = study, wording, preview

    def landing(self, platform_id: str = "", proof: str = "") -> HTMLResponse:
        return self._page(
            "landing",
            instructions=_paragraphs(self._wording.instructions),
            consent=_paragraphs(self._wording.consent),
            total=self._study.facts["questions"] + len(self._wording.attention_checks),
            wording=self._study.wording,
            platform_id=platform_id,
            proof=proof,
        )

    def question(
        self, numbers: list[int], position: int, condition: str, proof: str = ""
    ) -> HTMLResponse:
        question = self._study.question(numbers[position])
        return self._page(
            "question",
            question=self._wording.question,
            pieces=_pieces(question.text, question.highlights.get(condition, [])),
            labels=self._study.facts["labels"],
            position=position,
            total=len(numbers),
            proof=proof,
        )

    def thanks(self, code: str, offers_start: bool = False) -> HTMLResponse:
        link = self._wording.completion_url.replace("{code}", quote(code, safe=""))
        thanks = _paragraphs(self._wording.thanks)
        return self._page("thanks", thanks=thanks, code=code, link=link, offers_start=offers_start)

    def message(self, status: int, message: str, offers_start: bool = False) -> HTMLResponse:
        return self._page("message", status, message=message, offers_start=offers_start)

    def _page(self, kind: str, status: int = 200, **shown: object) -> HTMLResponse:
        shown |= {"title": self._wording.title, "contact": self._wording.contact}
        shown |= {"preview": self._preview, "conditions": CONDITIONS if self._preview else ()}
        html = templates().get_template("survey.html").render(kind=kind, script=_SCRIPT, **shown)
        return HTMLResponse(html, status)


async def read_form(request: Request) -> dict[str, str]:
    body = await read_body(
        request, _LARGEST_FORM, "Go back, and use the page's form.", "Reload this page."
    )
    return dict(parse_qsl(body.decode(errors="replace")))


def whole_number(form: Mapping[str, str], name: str) -> int | None:
    """Return a field's number, or None if it is missing or is anything else."""
    return int(form[name]) if re.fullmatch(r"[0-9]{1,12}", form.get(name, "")) else None


def _paragraphs(text: str) -> list[str]:
    return re.split(r"\n\s*\n", text.strip())


def _pieces(text: str, marked: list[Span]) -> list[str]:
    """Return the text cut so that every second piece is a highlight. HTML becomes plain text."""
    edges = [0, *(edge for span in marked for edge in span), len(text)]
    if not is_html(text):
        return [text[start:end] for start, end in pairwise(edges)]
    # A highlight of a tag's letters must not leave half of the tag on show.
    for tag in chain(BLOCK_TAG.finditer(text), INLINE_TAG.finditer(text)):
        inside = slice(bisect_right(edges, tag.start()), bisect_left(edges, tag.end()))
        edges[inside] = [tag.start()] * len(edges[inside])
    return [html_to_text(text[start:end]) for start, end in pairwise(edges)]
