"""The routes behind the workbench's page. They are its own, and no part of the API.

A question is answered by a stream of JSON lines, which say how far it is and when there is more to
see. The page then asks for a view, so changing the label never waits for the model.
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
from chunkwise.explanation.record import Explanation
from chunkwise.files.documents.reading import extract_text
from chunkwise.files.fields import input_in
from chunkwise.options import for_reader
from chunkwise.text.document import Document
from chunkwise.web.guard import Refusal, for_client
from chunkwise.web.workbench import browsing, pages
from chunkwise.web.workbench.entries import EnteredField, EnteredText, chat_of, entered, fields_of
from chunkwise.web.workbench.inquiries import AnswerInquiry, LabelInquiry
from chunkwise.web.workbench.jobs import JobQueue, QueuedJob
from chunkwise.web.workbench.offers import Offer
from chunkwise.web.workbench.questions import Changes, Findings, Service, Session, Sessions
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
_STORED = "These values are the run's own: the model gives this text the same scores as it did."
_AFRESH = "This was explained afresh, since the run's values are by another model or other rules."

_OF_THE_RUN = "The answer is the run's, and its values were found afresh."


class _SessionBody(Body):
    session: str


class _OptionsBody(_SessionBody):
    by: Granularity | None = None
    long: str | None = None

    def options(self) -> dict[str, str]:
        return self.model_dump(include={"by", "long"}, exclude_none=True)


class _ExplainBody(_OptionsBody):
    text: str | None = None
    pair: str | None = None
    fields: list[EnteredField] | None = None
    chat: list[EnteredText] | None = None
    hold: list[str] | None = None
    answer: str | None = None

    def document(self) -> Document:
        fields = None if self.fields is None else fields_of(self.fields)
        chat = None if self.chat is None else chat_of(self.chat)
        return document_of(self.text, self.pair, fields, chat)


class _TakeBody(_OptionsBody):
    place: int


class _OpenBody(_SessionBody):
    chunk: int


class _ChangeBody(_SessionBody):
    changes: dict[str, str | None]


class _ViewBody(_SessionBody):
    label: int | None = None
    versus: int | None = None
    statement: int = 0


class _SearchBody(_SessionBody):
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
        routes = [self.explain, self.resume, self.open, self.stop, self.change]
        routes += [self.view, self.page, self.file]
        if self._run:
            routes += [self.search, self.take]
        for route in routes:
            router.post(f"/workbench/{route.__name__}")(route)
        return router

    async def home(self, request: Request) -> Response:
        return HTMLResponse(pages.home(self._service, self._run, self._offer))

    async def explain(self, request: Request) -> Response:
        body = await self._read(request, _ExplainBody)
        session = self._sessions.named(body.session)
        notes = session.file.notes if session.file and session.file.text == body.text else ()
        document = body.document()
        hold = self._service.held_on_a_page(document, body.hold or ())
        options = {**body.options(), "hold": hold}
        question = self._service.question(document, options, notes, body.answer)
        earlier = session.findings
        if earlier and earlier.is_finished and earlier.question.is_same(question):
            earlier.trial = None
            return _stream_of(_already_known())
        return self._explain(request, session, Findings(question))

    async def take(self, request: Request) -> Response:
        """Explain a document of the run, with the run's own options if this server can."""
        body = await self._read(request, _TakeBody)
        place = check_whole("place", body.place, 0, _LAST_PLACE)
        with self._searching:
            found = await run_in_threadpool(browsing.document_at, self._folder, place)
        stored, text, notes, answer = found
        origin = _AFRESH if stored else None
        if not self._service.writes_answers:
            answer = None
        elif answer is not None:
            origin = _OF_THE_RUN
        options = stored.options_for(self._service.model.info) if stored else None
        if options is None:
            options, stored = body.options(), None
        question = self._service.question(Document.of(text), options, notes, answer)
        findings = Findings(question, origin=origin)
        return self._explain(request, self._sessions.named(body.session), findings, stored)

    async def resume(self, request: Request) -> Response:
        body = await self._read(request, _SessionBody)
        return self._explain(request, *self._sessions.with_findings(body.session))

    async def open(self, request: Request) -> Response:
        body = await self._read(request, _OpenBody)
        session, findings = self._sessions.with_findings(body.session)
        if not findings.is_finished:
            raise Refusal(409, "Let the values finish first.")
        chunk = check_whole("chunk", body.chunk, 0, len(findings.explained().chunks) - 1)
        opened = findings.opened | {chunk}

        def keep(explanation: Explanation, is_finished: bool) -> None:
            if is_finished:
                findings.explanation, findings.opened = explanation, opened

        job = self._start(request, session, findings, lambda inquiry: inquiry.open(opened))
        return self._follow(job, session, findings, keep)

    async def stop(self, request: Request) -> Response:
        body = await self._read(request, _SessionBody)
        if job := self._sessions.named(body.session).job:
            job.is_stopped = True
        return json_response({})

    async def change(self, request: Request) -> Response:
        """Ask the model about the text with some chunks hidden or reworded."""
        body = await self._read(request, _ChangeBody)
        session, findings = self._sessions.with_findings(body.session)
        changes = _changes(body.changes, len(findings.explained().chunks))
        if not changes:
            findings.trial = None
            return json_response({})
        job = self._start(request, session, findings, lambda inquiry: inquiry.try_out(changes))
        findings.trial = trial = await job.result()
        return json_response(entered(trial.document))

    async def view(self, request: Request) -> Response:
        body = await self._read(request, _ViewBody)
        _, findings = self._sessions.with_findings(body.session)
        with self._drawing:
            html = await run_in_threadpool(
                pages.view, findings, body.label, body.versus, body.statement
            )
        return HTMLResponse(html)

    async def page(self, request: Request) -> Response:
        """Return the explanation as one self-contained page, to be saved."""
        body = await self._read(request, _ViewBody)
        _, findings = self._sessions.with_findings(body.session)
        explanation = findings.explained()
        with self._drawing:
            html = await run_in_threadpool(pages.saved, explanation, body.label, body.versus)
        return HTMLResponse(html)

    async def file(self, request: Request) -> Response:
        """Read a dropped file. The request gives its content and suffix, and never a path."""
        session = self._sessions.named(request.query_params.get("session", ""))
        suffix = request.query_params.get("ending", "")
        remedy = f"A file may be {_LARGEST_FILE // 10**6} MB."
        with self._reading:
            data = await read_bytes(request, "application/octet-stream", _LARGEST_FILE, remedy)
            found, notice = await run_in_threadpool(
                extract_text, BytesIO(data), "The file", None, suffix
            )
        said = {"notice": for_client(notice) if notice else None}
        if suffix == ".json" and request.query_params.get("shape", "text") != "text":
            document = Document.of(input_in(found.text, "The file"))
            self._service.check_size(document)
            return json_response(entered(document) | said)
        self._service.check_size(Document.of(found.text))
        session.file = found
        return json_response({"text": found.text} | said)

    async def search(self, request: Request) -> Response:
        body = await self._read(request, _SearchBody)
        start = check_whole("start", body.start, 0, _LAST_PLACE)
        with self._searching:
            found = await run_in_threadpool(browsing.search, self._folder, body.words, start)
        return HTMLResponse(pages.documents(found))

    @property
    def _folder(self) -> Path:
        assert self._run is not None  # the routes that use it exist only with a run
        return self._run

    async def _read(self, request: Request, model: type[_Body]) -> _Body:
        return await read_json(request, model, self._service.limits.max_characters)

    def _start(
        self,
        request: Request,
        session: Session,
        findings: Findings,
        ask: Callable[[AnswerInquiry | LabelInquiry], object],
    ) -> QueuedJob:
        def work(job: QueuedJob) -> object:
            cache = session.cache(most_answers=2 * self._service.limits.max_calls)
            kind = AnswerInquiry if self._service.writes_answers else LabelInquiry
            return ask(kind(self._service, findings, cache, job))

        job = self._queue.add(work)
        job.abandon_after(request)
        return job

    def _explain(
        self,
        request: Request,
        session: Session,
        findings: Findings,
        stored: browsing.StoredExplanation | None = None,
    ) -> Response:
        def keep(explanation: Explanation, is_finished: bool) -> None:
            findings.explanation, findings.is_finished = explanation, is_finished
            if stored and explanation is stored.explanation:
                findings.origin = _STORED

        job = self._start(request, session, findings, lambda inquiry: inquiry.explain(stored))
        return self._follow(job, session, findings, keep)

    def _follow(
        self,
        job: QueuedJob,
        session: Session,
        findings: Findings,
        keep: Callable[[Explanation, bool], None],
    ) -> Response:
        """Make a job the session's current one, and stream its progress to the page.

        ``keep`` is given each explanation that the job publishes, and whether it is finished.
        """
        if session.job:
            session.job.is_abandoned = True
        session.job, session.findings = job, findings
        document, settings = findings.question.document, findings.question.settings

        async def lines() -> AsyncIterator[dict[str, object]]:
            chosen = {"by": settings.by, "long": settings.long, "hold": settings.hold or ()}
            yield entered(document) | chosen | {"answer": findings.question.answer}
            async for update in job.updates():
                findings.prediction = update.get("prediction", findings.prediction)
                explanation = update.get("result", update.get("estimate"))
                if explanation is not None:
                    keep(explanation, "result" in update and not job.is_stopped)
                is_fresh = explanation is not None or "prediction" in update
                yield {"calls": update.get("calls"), "fresh": is_fresh}
            # A job that is stopped before its first values has no result, and that is no failure.
            if "refusal" in update and not job.is_stopped:
                yield {"detail": for_reader(update["refusal"].message)}  # the page sets few options
            else:
                yield {"done": True, "finished": not job.is_stopped}

        return _stream_of(lines())


class _Slots:
    """A bound on how many requests may do one thing at once. Any more are refused."""

    def __init__(self, count: int, doing: str) -> None:
        self._free, self._doing = BoundedSemaphore(count), doing

    def __enter__(self) -> None:
        if not self._free.acquire(blocking=False):
            raise Refusal(503, f"The server is busy {self._doing}. Try again soon.")

    def __exit__(self, *_: object) -> None:
        self._free.release()


async def _already_known() -> AsyncIterator[dict[str, object]]:
    yield {"fresh": True, "done": True, "finished": True}


def _stream_of(lines: AsyncIterator[dict[str, object]]) -> Response:
    encoded = (json.dumps(line) + "\n" async for line in lines)
    # The header asks a proxy to pass each line on as it comes.
    return StreamingResponse(encoded, 200, {"X-Accel-Buffering": "no"}, "application/x-ndjson")


def _changes(given: dict[str, str | None], chunks: int) -> Changes:
    """Read JSON's keys as the indices of chunks. A blank wording cuts its chunk out."""
    indices = {str(index): index for index in range(chunks)}
    if not given.keys() <= indices.keys():
        raise InputError("A change is a chunk's index, with its new wording or null.")
    return {
        indices[key]: wording if wording and wording.strip() else None
        for key, wording in given.items()
    }
