"""The routes behind the workbench's page. They are its own, and no part of the API.

A question is answered by a stream of JSON lines, which say how far it is and when there is more to
see. The page then asks for a view, so changing the label never waits for the model. Each request
says all that the page wants, and the page stops one by hanging up.
"""

import json
from collections.abc import AsyncIterator, Callable
from io import BytesIO
from pathlib import Path
from threading import BoundedSemaphore
from typing import TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, StreamingResponse

from chunkwise.errors import InputError, check_whole
from chunkwise.files.documents.reading import extract_text
from chunkwise.files.fields import input_in
from chunkwise.notes import Note
from chunkwise.options import for_reader, split_arguments
from chunkwise.text.document import Document
from chunkwise.text.printable import one_line
from chunkwise.web.guard import Refusal, for_client
from chunkwise.web.workbench import browsing, pages
from chunkwise.web.workbench.entries import EnteredField, EnteredText, chat_of, entered, fields_of
from chunkwise.web.workbench.inquiries import AnswerInquiry, LabelInquiry
from chunkwise.web.workbench.jobs import JobQueue, QueuedJob
from chunkwise.web.workbench.offers import Offer
from chunkwise.web.workbench.questions import Findings, Question, Service, Session, Sessions
from chunkwise.web.workbench.requests import (
    Body,
    Granularity,
    document_of,
    json_response,
    read_bytes,
    read_json,
)

_LARGEST_FILE = 20_000_000  # bytes
_LAST_PLACE = 10**9  # in a run
_AFRESH = "This was explained afresh, since the run's values are by another model or other rules."
_OF_THE_RUN = "The answer is the run's, and its values were found afresh."


_Inquiry = AnswerInquiry | LabelInquiry


class _NoteBody(Body):
    """A note on how a file was read, which the page keeps with its text."""

    code: str
    text: str


class _ShownBody(Body):
    """What a page shows of a question. Labels go by index, and chunks by ``chunk_name``."""

    session: str
    label: int | None = None
    versus: int | None = None
    statement: int = 0
    opened: list[str] = []  # noqa: RUF012  (pydantic copies it)


class _ExplainBody(_ShownBody):
    by: Granularity | None = None
    long: str | None = None
    # Either a document of the run,
    document: str | None = None
    place: int | None = None
    # or what the form holds.
    text: str | None = None
    pair: str | None = None
    fields: list[EnteredField] | None = None
    chat: list[EnteredText] | None = None
    hold: list[str] | None = None
    answer: str | None = None
    title: str | None = None
    notes: list[_NoteBody] = []  # noqa: RUF012

    def options(self) -> dict[str, str]:
        return self.model_dump(include={"by", "long"}, exclude_none=True)

    def entered(self) -> Document:
        fields = None if self.fields is None else fields_of(self.fields)
        chat = None if self.chat is None else chat_of(self.chat)
        return document_of(self.text, self.pair, fields, chat)


class _ViewBody(_ShownBody):
    key: str
    changes: dict[str, str | None] = {}  # noqa: RUF012

    def shown(self) -> pages.Shown:
        # A blank wording cuts its chunk out.
        changes = {name: it if it and it.strip() else None for name, it in self.changes.items()}
        return pages.Shown(self.label, self.versus, self.statement, self.opened, changes)


class _SearchBody(Body):
    words: str
    start: int


_Body = TypeVar("_Body", bound=Body)


class PageRoutes:
    def __init__(self, service: Service, queue: JobQueue, run: Path | None, offer: Offer) -> None:
        self._service, self._queue, self._run, self._offer = service, queue, run, offer
        self._sessions = Sessions()
        self._reading = _Slots(1, "reading a file")  # PDFium takes one thread at a time
        self._searching = _Slots(4, "reading the run")  # a search may read all of it
        self._drawing = _Slots(16, "drawing results")

    def router(self) -> APIRouter:
        router = APIRouter(include_in_schema=False)
        router.get("/")(self.home)
        for route in (self.explain, self.change, self.view, self.page, self.file, self.search):
            router.post(f"/workbench/{route.__name__}")(route)
        return router

    async def home(self, request: Request) -> Response:
        return HTMLResponse(pages.home(self._service, self._run, self._offer, self._sessions.start))

    async def explain(self, request: Request) -> Response:
        """Find whatever is still unknown of a question's values, and of its opened chunks."""
        body = await self._read(request, _ExplainBody)
        start, model = self._sessions.start, self._service.model
        session = self._sessions.named(body.session)
        about: dict[str, object] = {"model": one_line(model.info.name), "start": start}
        if body.document is None and body.place is None:
            findings, stored = session.findings_on(self._question_of(body)), None
        else:
            with self._searching:
                found = await run_in_threadpool(
                    browsing.document_at, self._folder, body.document, body.place
                )
                if found.stored:  # in a turn, reading a large model's files could pass the deadline
                    await run_in_threadpool(lambda: self._service.digests)
            findings, stored = self._findings_on(found, session, body)
            about |= {"document": found.id, "place": found.place, "input": _input(findings)}

        def work(inquiry: _Inquiry) -> None:
            inquiry.explain(stored)
            contrast = pages.contrast_of(findings.explained(), body.label, body.versus)
            inquiry.open(frozenset(body.opened), contrast)

        job = self._ask(request, session, findings, work, findings.question.document)
        lines = (json.dumps(it) + "\n" async for it in _lines(about | {"key": findings.key}, job))
        # The header asks a proxy to pass each line on as it comes.
        return StreamingResponse(lines, 200, {"X-Accel-Buffering": "no"}, "application/x-ndjson")

    async def change(self, request: Request) -> Response:
        """Ask the model about the text with some chunks hidden or reworded, and return that."""
        body = await self._read(request, _ViewBody)
        findings, changes = self._sessions.findings(body.session, body.key), body.shown().changes
        if (trial := findings.trial_of(changes)) is None:
            session, about = self._sessions.named(body.session), (findings.question, changes)
            job = self._ask(request, session, findings, lambda it: it.try_out(changes), about)
            trial = await job.result()
        return json_response(entered(trial.document))

    async def view(self, request: Request) -> Response:
        return await self._drawn(request, pages.view)

    async def page(self, request: Request) -> Response:
        """Return the explanation as one self-contained page, to be saved."""
        return await self._drawn(request, pages.saved)

    async def file(self, request: Request) -> Response:
        """Read a dropped file. The request gives its content and suffix, and never a path."""
        suffix, encoding = map(request.query_params.get, ("ending", "encoding"))
        remedy = f"A file may be {_LARGEST_FILE // 10**6} MB."
        with self._reading:
            data = await read_bytes(request, "application/octet-stream", _LARGEST_FILE, remedy)
            try:
                found, notice = await run_in_threadpool(
                    extract_text, BytesIO(data), "The file", encoding or None, suffix or ""
                )
            except InputError as error:
                return json_response(_advice(str(error)), 422)
        said = _advice(notice) if notice else {}
        if suffix == ".json" and request.query_params.get("shape", "text") != "text":
            document = Document.of(input_in(found.text, "The file"))
        else:
            document = Document.of(found.text)
        self._service.check_size(document)
        notes = [{"code": note.code, "text": note} for note in found.notes]
        return json_response({"input": entered(document), "notes": notes} | said)

    async def search(self, request: Request) -> Response:
        body = await self._read(request, _SearchBody)
        start = check_whole("start", body.start, 0, _LAST_PLACE)
        with self._searching:
            found = await run_in_threadpool(browsing.search, self._folder, body.words, start)
        return HTMLResponse(pages.documents(found))

    @property
    def _folder(self) -> Path:
        if self._run is None:
            raise InputError("This server has no run, so it has no documents. Paste the text.")
        return self._run

    def _question_of(self, body: _ExplainBody) -> Question:
        document, notes = body.entered(), tuple(Note(it.code, it.text) for it in body.notes)
        hold = self._service.held_on_a_page(document, body.hold or ())
        options = {**body.options(), "hold": hold}
        return self._service.question(document, options, notes, body.answer, body.title)

    def _findings_on(
        self, found: browsing.RunDocument, session: Session, body: _ExplainBody
    ) -> tuple[Findings, browsing.StoredExplanation | None]:
        """A document of the run is explained with the run's own options, if this server can."""
        service, stored = self._service, found.stored
        answer = found.answer if service.writes_answers else None
        origin = _OF_THE_RUN if answer is not None else _AFRESH if stored else None
        options = stored.options_for(service.model.info) if stored else None
        if options is None:
            options, stored = body.options(), None
        question = service.question(Document.of(found.text), options, found.notes, answer, found.id)
        findings = session.findings_on(question)
        findings.origin = findings.origin or origin
        return findings, stored

    async def _read(self, request: Request, model: type[_Body]) -> _Body:
        return await read_json(request, model, self._service.limits.max_characters)

    async def _drawn(
        self, request: Request, draw: Callable[[Findings, pages.Shown], str]
    ) -> Response:
        body = await self._read(request, _ViewBody)
        findings = self._sessions.findings(body.session, body.key)
        with self._drawing:
            return HTMLResponse(await run_in_threadpool(draw, findings, body.shown()))

    def _ask(
        self,
        request: Request,
        session: Session,
        findings: Findings,
        ask: Callable[[_Inquiry], object],
        about: object,
    ) -> QueuedJob:
        def work(job: QueuedJob) -> object:
            cache = session.cache(most_answers=2 * self._service.limits.max_calls)
            kind = AnswerInquiry if self._service.writes_answers else LabelInquiry
            inquiry = kind(self._service, findings, cache, job)
            if inquiry.has_model_changed():
                self._sessions.start_again()
                raise Refusal(410, "The model has changed. Press Explain to go on.")
            return ask(inquiry)

        job = self._queue.add(work, about)
        job.abandon_after(request)
        return job


class _Slots:
    """A bound on how many requests may do one thing at once. Any more are refused."""

    def __init__(self, count: int, doing: str) -> None:
        self._free, self._doing = BoundedSemaphore(count), doing

    def __enter__(self) -> None:
        if not self._free.acquire(blocking=False):
            raise Refusal(503, f"The server is busy {self._doing}. Try again soon.")

    def __exit__(self, *_: object) -> None:
        self._free.release()


async def _lines(first: dict[str, object], job: QueuedJob) -> AsyncIterator[dict[str, object]]:
    yield first
    async for update in job.updates():
        if refusal := update.get("refusal"):
            # The page sets few options, so a message names the server's flags.
            yield {"detail": for_reader(refusal.message), "status": refusal.status}
        else:
            yield {"is_done": True} if "result" in update else update


def _input(findings: Findings) -> dict[str, object]:
    """Return a question as the page's form would hold it."""
    question, settings = findings.question, findings.question.settings
    chosen = {"by": settings.by, "long": settings.long, "hold": settings.hold or ()}
    return entered(question.document) | chosen | {"answer": question.answer}


def _advice(message: str) -> dict[str, object]:
    """If a message about a file asks for its encoding, the page offers a list of them."""
    asks_encoding = "encoding=" in split_arguments(message)[1::2]
    return {"detail": for_client(message), "asks_encoding": asks_encoding}
