"""The routes behind the workbench's page. They are its own, and no part of the API.

A question is answered by a stream of JSON lines, which say how far it is and when there is more to
see. The page then asks for a view, so changing the label never waits for the model.
"""

import json
from collections.abc import AsyncIterator, Callable
from io import BytesIO
from pathlib import Path
from threading import BoundedSemaphore
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, StreamingResponse

from chunkwise.errors import InputError, check_whole
from chunkwise.explainers.text.explainer import Explainer
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import OWN_SPANS, Settings
from chunkwise.files.documents.reading import take
from chunkwise.options import declared
from chunkwise.text.document import Document
from chunkwise.web.limits import Refusal
from chunkwise.web.workbench import browsing, pages
from chunkwise.web.workbench.exchange import body_of, fields_of, tied_to
from chunkwise.web.workbench.fields import Schema, field, object_of
from chunkwise.web.workbench.guard import as_json
from chunkwise.web.workbench.questions import Changes, Inquiry, Question
from chunkwise.web.workbench.service import Service
from chunkwise.web.workbench.sessions import Answers, Session, Sessions
from chunkwise.web.workbench.turns import Job, Turns

LARGEST_FILE = 20_000_000  # bytes
_MOST_PLACES = 10**9
_TEXT, _TEXT_OR_NONE, _WHOLE = (
    field("", "string"),
    field("", "string", "null"),
    field("", "integer"),
)
_SETTINGS = {"by": _TEXT, "long": _TEXT}
_SHOWN = dict.fromkeys(["label", "versus"], field("", "integer", "null"))
_STORED = "These values are the run's own: the model gives this text the same scores as it did."
_AFRESH = "This was explained afresh, since the run's values are by another model or other rules."


class Bench:
    def __init__(self, service: Service, turns: Turns, run: Path | None) -> None:
        self._service, self._turns, self._run = service, turns, run
        self._sessions = Sessions()
        # PDFium takes one thread at a time, and a search may read a whole run.
        self._reading, self._searching = _Slots(1, "reading a file"), _Slots(4, "reading the run")
        self._drawing = _Slots(16, "drawing results")

    def router(self) -> APIRouter:
        router = APIRouter(include_in_schema=False)
        router.get("/")(self.home)
        routes = [self.explain, self.resume, self.open, self.stop, self.change]
        routes += [self.view, self.page, self.file]
        for route in [*routes, *([self.search, self.take] if self._run else [])]:
            router.post(f"/workbench/{route.__name__}")(route)
        return router

    async def home(self, request: Request) -> Response:
        return HTMLResponse(pages.home(self._service, self._run))

    async def explain(self, request: Request) -> Response:
        name, fields = await self._read(request, {"text": _TEXT}, pair=_TEXT_OR_NONE, **_SETTINGS)
        session, (given, options) = self._sessions.named(name), self._service.question(fields)
        notes = session.file.notes if session.file and session.file.text == fields["text"] else ()
        answers, old = Answers(Question(Document.of(given), options, notes)), session.answers
        if old and old.is_finished and old.question == answers.question:
            old.trial = None
            return _as_stream(_already_known())
        return self._explaining(request, session, answers)

    async def take(self, request: Request) -> Response:
        name, fields = await self._read(request, {"place": _WHOLE}, **_SETTINGS)
        place = check_whole("place", fields.pop("place"), 0, _MOST_PLACES)
        with self._searching:
            found, given, notes = await run_in_threadpool(browsing.document_at, self._folder, place)
        self._service.check_size(document := Document.of(given))
        if found and (options := _repeatable(found.explanation, self._service)):
            answers = Answers(Question(document, options, notes), origin=_AFRESH)
        else:
            question = Question(document, {**self._service.defaults, **fields}, notes)
            answers, found = Answers(question, origin=_AFRESH if found else None), None
        return self._explaining(request, self._sessions.named(name), answers, found)

    async def resume(self, request: Request) -> Response:
        name, _ = await self._read(request, {})
        answers = self._sessions.answers(name)
        return self._explaining(request, self._sessions.named(name), answers)

    async def open(self, request: Request) -> Response:
        name, fields = await self._read(request, {"chunk": _WHOLE})
        answers = self._sessions.answers(name)
        if not answers.is_finished:
            raise Refusal(409, "Let the values finish first.")
        chunk = check_whole("chunk", fields["chunk"], 0, len(_explained(answers).chunks) - 1)
        opened, session = answers.opened | {chunk}, self._sessions.named(name)

        def keep(explanation: Explanation, is_finished: bool) -> None:
            if is_finished:
                answers.explanation, answers.opened = explanation, opened

        job = self._ask(request, session, answers, lambda inquiry: inquiry.open(opened))
        return self._stream(session, answers, job, keep)

    async def stop(self, request: Request) -> Response:
        if job := self._sessions.named((await self._read(request, {}))[0]).job:
            job.is_stopped = True
        return as_json({})

    async def change(self, request: Request) -> Response:
        name, fields = await self._read(request, {"changes": field("", "object")})
        answers = self._sessions.answers(name)
        if not (changes := _changes(fields["changes"], len(_explained(answers).chunks))):
            answers.trial = None
            return as_json({})
        session = self._sessions.named(name)
        job = self._ask(request, session, answers, lambda inquiry: inquiry.try_out(changes))
        answers.trial = trial = await job.result()
        return as_json(_sides(trial.document))

    async def view(self, request: Request) -> Response:
        name, shown = await self._read(request, {}, **_SHOWN)
        answers = self._sessions.answers(name)
        with self._drawing:
            return HTMLResponse(await run_in_threadpool(pages.view, answers, **shown))

    async def page(self, request: Request) -> Response:
        name, shown = await self._read(request, {}, **_SHOWN)
        e = _explained(self._sessions.answers(name))
        with self._drawing:
            page = await run_in_threadpool(lambda: pages.as_chosen(e, **shown).to_html())
        return HTMLResponse(page)

    async def file(self, request: Request) -> Response:
        """The request gives the file's content and the ending of its name, and never a path."""
        query, remedy = request.query_params, f"A file may be {LARGEST_FILE // 10**6} MB."
        session, ending = self._sessions.named(query.get("session", "")), query.get("ending", "")
        with self._reading:
            data = await body_of(request, "application/octet-stream", LARGEST_FILE, remedy)
            taken, notice = await run_in_threadpool(take, BytesIO(data), "The file", None, ending)
        self._service.check_size(Document.of(taken.text))
        session.file = taken
        return as_json({"text": taken.text, "notice": notice})

    async def search(self, request: Request) -> Response:
        _, fields = await self._read(request, {"words": _TEXT, "start": _WHOLE})
        words, start = fields["words"], check_whole("start", fields["start"], 0, _MOST_PLACES)
        with self._searching:
            found = await run_in_threadpool(browsing.search, self._folder, words, start)
        return HTMLResponse(pages.documents(found))

    @property
    def _folder(self) -> Path:
        assert self._run is not None  # or there would be no route to here
        return self._run

    async def _read(
        self, request: Request, required: dict[str, Schema], **optional: Schema
    ) -> tuple[str, dict[str, Any]]:
        schema = object_of({"session": _TEXT, **required}, **optional)
        fields = await fields_of(request, schema, self._service.most_characters)
        return fields.pop("session"), fields

    def _ask(
        self, request: Request, session: Session, answers: Answers, ask: Callable[[Inquiry], object]
    ) -> Job:
        def work(job: Job) -> object:
            return ask(Inquiry(self._service, answers.question, session.scores(self._service), job))

        return tied_to(request, self._turns.add(work))

    def _explaining(
        self,
        request: Request,
        session: Session,
        answers: Answers,
        stored: browsing.Explained | None = None,
    ) -> Response:
        def keep(explanation: Explanation, is_finished: bool) -> None:
            answers.explanation, answers.is_finished = explanation, is_finished
            if stored and explanation is stored.explanation:
                answers.origin = _STORED

        job = self._ask(request, session, answers, lambda inquiry: inquiry.explain(stored))
        return self._stream(session, answers, job, keep)

    def _stream(
        self,
        session: Session,
        answers: Answers,
        job: Job,
        keep: Callable[[Explanation, bool], None],
    ) -> Response:
        settings = Explainer(self._service.model, **answers.question.options).settings
        if session.job:
            session.job.is_abandoned = True
        session.job, session.answers = job, answers

        async def lines() -> AsyncIterator[dict[str, object]]:
            yield {**_sides(answers.question.document), "by": settings.by, "long": settings.long}
            async for news in job.news():
                answers.prediction = news.get("prediction", answers.prediction)
                if explanation := news.get("result") or news.get("estimate"):
                    keep(explanation, "result" in news and not job.is_stopped)
                is_fresh = bool(explanation) or "prediction" in news
                yield {"calls": news.get("calls"), "fresh": is_fresh}
            # A job that is stopped before its first values has no result, and that is no failure.
            if "refusal" in news and not job.is_stopped:
                yield {"detail": news["refusal"].message}
            else:
                yield {"done": True, "finished": not job.is_stopped}

        return _as_stream(lines())


async def _already_known() -> AsyncIterator[dict[str, object]]:
    yield {"fresh": True, "done": True, "finished": True}


def _as_stream(lines: AsyncIterator[dict[str, object]]) -> Response:
    encoded = (json.dumps(line) + "\n" async for line in lines)
    # The header asks a proxy to pass each line on as it comes.
    return StreamingResponse(encoded, 200, {"X-Accel-Buffering": "no"}, "application/x-ndjson")


class _Slots:
    """So many requests at once may do one thing, and any other is refused."""

    def __init__(self, count: int, doing: str) -> None:
        self._free, self._doing = BoundedSemaphore(count), doing

    def __enter__(self) -> None:
        if not self._free.acquire(blocking=False):
            raise Refusal(503, f"The server is busy {self._doing}. Try again soon.")

    def __exit__(self, *_: object) -> None:
        self._free.release()


def _repeatable(stored: Explanation, service: Service) -> dict[str, Any] | None:
    """Return the options that would make a run's explanation again, if this server could."""
    settings = stored.settings
    if not isinstance(settings, Settings) or stored.model != service.model.info:
        return None
    if settings.by == OWN_SPANS:
        return None
    label = None if stored.label == stored.predicted else stored.label
    return {name: getattr(settings, name) for name in declared(Settings)} | {"label": label}


def _explained(answers: Answers) -> Explanation:
    if answers.explanation is None:
        raise Refusal(409, "There are no values yet. Press Explain, and wait for some.")
    return answers.explanation


def _changes(given: dict[str, object], chunks: int) -> Changes:
    places, changes = {str(at): at for at in range(chunks)}, dict[int, str | None]()
    for name, wording in given.items():
        if name not in places or not isinstance(wording, str | None):
            raise InputError("A change is a chunk's index, with its new wording or null.")
        changes[places[name]] = wording if wording and wording.strip() else None
    return changes


def _sides(document: Document) -> dict[str, object]:
    return {"sides": [part.of(document.text) for part in document.parts]}
