"""The routes for programs that send texts, and what their description shares with that of rows."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from chunkwise.errors import check_choice
from chunkwise.web.workbench.jobs import JobQueue, QueuedJob
from chunkwise.web.workbench.questions import Service
from chunkwise.web.workbench.requests import document_of, explain_body, read_json

_MEDIA_TYPES = {"json": "application/json", "html": "text/html"}
_FORMAT_PARAMETER = {
    "name": "format",
    "in": "query",
    "description": "html gives a self-contained page, as does the header Accept: text/html.",
    "schema": {"type": "string", "enum": list(_MEDIA_TYPES), "default": "json"},
}
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "A page of another site sent the request.",
    408: "The body did not arrive in time.",
    413: "The input is too long.",
    415: "The Content-Type is not application/json.",
    421: "The server does not answer to that host name.",
    422: "A field cannot be used, or the question would take too many calls.",
    429: "Too many requests came from this address; see Retry-After.",
    502: "The model failed.",
    503: "The queue is full, or the model is stuck in earlier calls; see Retry-After.",
    504: "The model did not answer about this input in time.",
}


class ChunkReply(BaseModel):
    start: int = Field(description="Its first code point in the text.")
    end: int = Field(description="The code point after its last.")
    text: str = Field(description="The chunk as written.")
    value: float = Field(description="How far it moves the score toward the label or the answer.")
    stderr: float = Field(description="The 95% interval is the value ± 1.96 of these.")
    field: str | None = Field(None, description="The field that it is in; in a chat, the role.")
    item: int | None = Field(None, description="The position of its item or message, from 0.")
    role: str | None = Field(None, description="Of its message.")


class _Reply(BaseModel):
    format_version: int = Field(description="The version of the stored format.")
    text: str = Field(description="The text; of several, all with blank lines between.")
    scale: str = Field(description="What the numbers are measured in.")
    base: float = Field(description="The score with every chunk hidden.")
    score: float = Field(description="The score of the text: the base plus the chunks' values.")
    chunks: list[ChunkReply] = Field(description="In the text's order.")
    error: float = Field(description="The values' estimated relative error.")
    converged: bool = Field(description="Whether that is within the tolerance.")
    calls: int = Field(description="The model calls that were made.")
    notes: list[str] = Field(description="What to know before trusting the numbers.")


class ExplanationReply(_Reply):
    """The main fields of an explanation. The stored format has more."""

    predicted: str = Field(description="The model's own label.")
    label: str = Field(description="The label that the numbers are about.")
    probability: float | None = Field(description="Of the label, if the model gives one.")


class StatementReply(BaseModel):
    start: int = Field(description="Its first code point in the answer.")
    end: int = Field(description="The code point after its last.")
    text: str = Field(description="The statement as written.")
    origin: str = Field(description="context, model, repeated, opposed, unclear or not made.")
    sources: list[int] = Field(description="The chunks that it relies on, the strongest first.")
    values: list[float] = Field(description="How far each chunk moves its score.")
    stderr: list[float] = Field(description="The 95% interval is a value ± 1.96 of these.")


class AnswerReply(_Reply):
    """The main fields of an answer's explanation. The stored format has more."""

    answer: str = Field(description="The answer that was given, or that the model wrote.")
    statements: list[StatementReply] = Field(description="Its sentences, in order.")
    leaning: float | None = Field(description="On its context, from 0 to 1, if that is known.")


class RefusalReply(BaseModel):
    detail: str = Field(description="The cause and the remedy.")


class HealthReply(BaseModel):
    status: str = Field(
        description="ok; slow, if a call in hand has taken 5 seconds; or degraded, if a call is "
        "stuck or no question has been answered since one timed out."
    )
    jobs: int = Field(description="The questions in hand.")
    stuck: int = Field(description="The calls that were given up, and have still not returned.")


def api_routes(service: Service, queue: JobQueue) -> APIRouter:
    router, max_characters = APIRouter(), service.limits.max_characters
    body_model = explain_body(service.defaults, max_characters, service.writes_answers)
    responses: dict[int | str, dict[str, Any]] = {
        200: {
            "description": "What Explanation.to_json() or to_html() returns.",
            "model": AnswerReply if service.writes_answers else ExplanationReply,
            "content": {"text/html": {"schema": {"type": "string"}}},
        },
        **described_refusals({}),
    }
    # The route reads its own body, since FastAPI would put no bound on its size.
    body = {"application/json": {"schema": body_model.model_json_schema()}}

    @router.post(
        "/explain",
        operation_id="explain",
        summary="Explain a text, some fields or a chat",
        response_class=Response,
        responses=responses,
        openapi_extra={
            "parameters": [_FORMAT_PARAMETER],
            "requestBody": {"required": True, "content": body},
        },
    )
    async def explain(request: Request) -> Response:
        """Share the model's score for an input among its chunks, as cw.explain does.

        A model that writes answers does as cw.explain_answer does.
        """
        wants_page = request.headers.get("Accept", "").startswith("text/html")
        format = request.query_params.get("format", "html" if wants_page else "json")
        check_choice("format", format, _MEDIA_TYPES)
        options = dict(await read_json(request, body_model, max_characters))
        document = document_of(*map(options.pop, ("text", "pair", "fields", "messages")))
        answer = options.pop("answer", None)
        question = service.question(document, options, answer=answer)

        def work(job: QueuedJob) -> str:
            explanation = service.explain(question, job)
            return explanation.to_html() if format == "html" else explanation.to_json()

        written = await queue.answer(request, work, question.document)
        return Response(written, media_type=_MEDIA_TYPES[format])

    return router


def described_refusals(own: Mapping[int, str]) -> dict[int | str, dict[str, Any]]:
    """Describe the refusals for OpenAPI. A route may have its ``own`` causes for some."""
    causes = {**_REFUSALS, **own}
    return {status: {"description": why, "model": RefusalReply} for status, why in causes.items()}


def health_route(queue: JobQueue) -> APIRouter:
    router = APIRouter()

    @router.get(
        "/health",
        operation_id="health",
        summary="Say whether the model is answering",
        response_description="The server takes questions.",
        responses={503: {"description": "The model is stuck.", "model": RefusalReply}},
        openapi_extra={"security": []},
    )
    async def health() -> HealthReply:
        """Report how the latest calls have gone. It needs no token, and makes no model call."""
        return HealthReply(status=queue.health(), jobs=len(queue), stuck=len(queue.stuck()))

    return router
