"""The routes of a served table: ``POST /reasons`` for programs, and the form's own two.

Cells come only in a request's body, and the server keeps none of them.
"""

import json
import secrets
from collections.abc import Callable
from hashlib import blake2b
from time import monotonic
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from chunkwise.errors import ChunkwiseError, InputError, brief, check_whole
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.notes import code_of
from chunkwise.options import for_reader, naming_flags
from chunkwise.progress import say
from chunkwise.scheduler import pause
from chunkwise.text.printable import one_line
from chunkwise.views.html import fragment, script_named, templates
from chunkwise.views.reports.explanation import form_report
from chunkwise.web.guard import Refusal, flags_of
from chunkwise.web.workbench.api import health_route
from chunkwise.web.workbench.app import Served
from chunkwise.web.workbench.jobs import JobQueue
from chunkwise.web.workbench.requests import check_fields, json_response, most_bytes, read_any_json
from chunkwise.web.workbench.rows.columns import Column
from chunkwise.web.workbench.rows.description import described_route
from chunkwise.web.workbench.rows.service import JSON_HOOKS, RowService

# A row takes milliseconds, and one program may send a whole lender's, so these exceed a text's.
_USUAL_JOBS, _USUAL_RATE = 128, 1000
_TIMES_THE_FIRST = 10  # a turn may take at least so many times as long as the first row did
_BYTES_OF_A_CELL = 64  # besides its name
_SCRIPT, _SCRIPT_HASH = script_named("address.js", "workbench_frame.js", "workbench_row.js")
_FLAGS = flags_of(RowOptions)  # no request can set these
_WRAPPERS = {"row": dict, "rows": list}
_Answer = dict[str, Any]


def served_rows(service: RowService) -> Served:
    """Draw a typical row first, so that no client waits for what is done only once."""
    began, routes = monotonic(), _Routes(service)
    try:
        routes.drawn(service.typical)
    except ChunkwiseError as error:  # real rows work, as preparing has shown
        say(f"Note: The workbench cannot explain the row that it starts from. {error}")
    limits, patience = service.limits, _TIMES_THE_FIRST * (monotonic() - began)
    queue = JobQueue(None, limits.max_jobs or _USUAL_JOBS, patience, limits.deadline)
    routers = routes.router(queue), health_route(queue)
    return Served(queue, routers, _SCRIPT_HASH, "/reasons", limits.max_rate or _USUAL_RATE)


class _Routes:
    def __init__(self, service: RowService) -> None:
        self._service = service
        self._start = secrets.token_hex(8)  # by which a page knows answers of an earlier server
        a_row = sum(len(json.dumps(name)) + _BYTES_OF_A_CELL for name in service.columns)
        self._most_bytes = most_bytes(service.limits.max_characters) + a_row * service.most_rows

    def router(self, queue: JobQueue) -> APIRouter:
        router, service, page = APIRouter(), self._service, self._page()

        @router.post("/reasons", response_model=None, **described_route(service))
        async def reasons(request: Request) -> Response:
            """Answer as RowExplainer.reasons does. In a list, a bad row fails alone."""
            given, count = self._unwrapped(await self._read(request))
            if not isinstance(given, list):
                answer = await queue.answer(request, lambda _: self._one(given, count), given)
                return json_response(answer, answer.get("status", 200))
            if len(given) > service.most_rows:
                raise Refusal(413, self._too_many(len(given)))
            answers = await queue.answer(request, lambda _: self._many(given, count), given)
            return Response(answers, media_type="application/json")

        @router.get("/", include_in_schema=False)
        async def home() -> Response:
            return HTMLResponse(page)

        @router.post("/workbench/row", include_in_schema=False)
        async def row(request: Request) -> Response:
            cells = await self._read(request)
            answer = await queue.answer(request, lambda _: _or_refusal(self.drawn, cells), cells)
            return json_response(answer, answer.get("status", 200))

        return router

    def drawn(self, row: object) -> _Answer:
        explanation = self._service.explain(row)
        with naming_flags(_FLAGS):
            report = form_report(explanation, self._service.chosen.top)
            html = fragment(report, styled=False)
        model = one_line(self._service.info.model)
        found = explanation.recourse
        return {
            "html": html,
            "verdict": report.title,
            "changes": {str(it): new for it, new in found.changes.items()} if found else {},
            "model": model,
            "start": self._start,
        }

    async def _read(self, request: Request) -> object:
        remedy = "Send fewer rows at once, or see `max_rows=` and `max_characters=`."
        return await read_any_json(request, self._most_bytes, remedy, '{"age": 41}', **JSON_HOOKS)

    def _unwrapped(self, body: object) -> tuple[object, int]:
        """Return the row or the rows, and how many reasons are wanted.

        A cell is never a list or an object, so a column may be called row or rows too.
        """
        count, columns = self._service.chosen.top, self._service.columns
        if not isinstance(body, dict):
            return body, count
        for name, kind in _WRAPPERS.items():
            if name not in body or (body.keys() - {name, "k"}) & columns.keys():
                continue
            if isinstance(body[name], kind):
                check_fields(body, (name, "k"))
                return body[name], check_whole("k", body.get("k", count), 0)
            if name not in columns and body.keys() <= {*_WRAPPERS, "k"}:
                raise InputError(
                    'Send {"row": {…}} with one object of cells, or {"rows": […]} with a list of '
                    f"them; {name} is {brief(body[name], 40)}."
                )
        return body, count

    def _too_many(self, rows: int) -> str:
        service = self._service
        limit = "`max_rows=`" if service.most_rows == service.limits.max_rows else "`max_calls=`"
        return (
            f"The list has {rows:,} rows and this server takes {service.most_rows:,}. Send it in "
            f"parts, or start the server with a higher {limit}."
        )

    def _many(self, rows: list[object], count: int) -> str:
        answers = []
        self._service.check_texts(rows)
        for row in rows:
            answers.append(json.dumps(self._answer(row, count)))
            pause()  # so that single rows need not wait for the whole list
        return f"[{', '.join(answers)}]"

    def _one(self, row: object, count: int) -> _Answer:
        self._service.check_texts([row])
        return self._answer(row, count)

    def _answer(self, row: object, count: int) -> _Answer:
        return self._service.id_of(row) | _or_refusal(self._reasons, row, count)

    def _reasons(self, row: object, count: int) -> _Answer:
        found = self._service.reasons(row, count)
        with naming_flags(_FLAGS):
            notes = list(map(for_reader, found.notes))
        facts = ("values", "stderr", "label", "scale", "base", "score", "probability", "predicted")
        return {
            "decision": found.decision and vars(found.decision),
            "reasons": list(map(vars, found)),
            **{
                name: getattr(found, name) for name in (*facts, "protected", "trifles", "reference")
            },
            "notes": notes,
            "note_codes": list(map(code_of, found.notes)),
        }

    def _page(self) -> str:
        columns, info = self._service.columns, self._service.info
        groups: dict[str | None, list[Column]] = {}  # under None, the columns that are in no group
        for name, members in info.groups.items():
            is_alone = members == [name] and name not in info.wording
            groups.setdefault(None if is_alone else name, []).extend(
                map(columns.__getitem__, members)
            )
        page = templates().get_template("workbench_row.html")
        return page.render(
            script=_SCRIPT,
            model=info.model,
            groups=groups,
            wording=info.wording,
            has_rule=info.rule is not None,
            digest=blake2b(repr(columns).encode(), digest_size=8).hexdigest(),
        )


def _or_refusal(work: Callable[..., _Answer], *arguments: object) -> _Answer:
    """Return a row's answer, or else why it has none."""
    try:
        return work(*arguments)
    except Exception as error:
        refusal = Refusal.of(error)
        with naming_flags(_FLAGS):
            detail = for_reader(refusal.message)
        column = error.column if isinstance(error, InputError) else None
        return {"status": refusal.status, "detail": detail, "column": column}
