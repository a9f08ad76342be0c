"""The routes for programs, and their OpenAPI description."""

from typing import Any

from fastapi import APIRouter, Request, Response

from chunkwise.errors import check_choice
from chunkwise.explainers.text.explainer import Explainer
from chunkwise.explanation.record import Explanation
from chunkwise.scheduler import pause
from chunkwise.text.document import ModelInput
from chunkwise.web.workbench.exchange import fields_of, tied_to
from chunkwise.web.workbench.fields import Schema, field, question_schema
from chunkwise.web.workbench.guard import as_json
from chunkwise.web.workbench.service import Service
from chunkwise.web.workbench.turns import Turns

_FORMATS = {"json": "application/json", "html": "text/html"}
_FORMAT = {
    "name": "format",
    "in": "query",
    "description": "html gives a self-contained page, as does the header Accept: text/html.",
    "schema": {"type": "string", "enum": list(_FORMATS), "default": "json"},
}
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "A page of another site sent the request.",
    408: "The body did not arrive in time.",
    413: "The text is too long.",
    415: "The Content-Type is not application/json.",
    421: "The server does not answer to that host name.",
    422: "A field cannot be used, or the question would take too many calls.",
    429: "Too many requests came from this address; see Retry-After.",
    502: "The model failed.",
    503: "The queue is full; see Retry-After.",
}


def _with(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


_CHUNK = _with(
    start=field("Its first code point in the text.", "integer"),
    end=field("The code point after its last.", "integer"),
    text=field("The chunk as written.", "string"),
    value=field("How far it moves the score toward the label.", "number"),
    stderr=field("The 95% interval is the value ± 1.96 of these.", "number"),
)
_EXPLANATION = _with(
    format_version=field("Of the stored format, which has more fields than these.", "integer"),
    text=field("The text; of a pair, both with a blank line between.", "string"),
    predicted=field("The model's own label.", "string"),
    label=field("The label that the numbers are about.", "string"),
    scale=field("What the numbers are measured in.", "string"),
    base=field("The score with every chunk hidden.", "number"),
    score=field("The score of the text: the base plus the chunks' values.", "number"),
    probability=field("Of the label, if the model gives one.", "number", "null"),
    chunks=field("In the text's order.", "array", items=_CHUNK),
    error=field("The values' estimated relative error.", "number"),
    converged=field("Whether that is within the tolerance.", "boolean"),
    calls=field("The model calls that were made.", "integer"),
    notes=field("What to know before trusting the numbers.", "array", items={"type": "string"}),
)
_HEALTH = _with(
    status=field("Always ok.", "string"), jobs=field("The questions in hand.", "integer")
)


def _explained(service: Service, text: ModelInput, options: dict[str, Any]) -> Explanation:
    """Do as ``cw.explain`` does, but search for exceptions only as far as the server allows."""
    prepared = Explainer(service.model, **options).prepare(text)
    cost = prepared.cost()
    service.check_cost(cost.calls)
    return prepared.explain(
        progress=lambda _: pause(),
        warn=True,
        may_exceed_plan=cost.most_calls <= service.most_calls,
        label_must_occur=True,
    )


def api(service: Service, turns: Turns) -> APIRouter:
    router, schema = APIRouter(), question_schema(service.defaults, service.most_characters)
    refusal = _content(_with(detail=field("The cause and the remedy.", "string")))
    answer = _content(_EXPLANATION)
    answer["content"]["text/html"] = {"schema": {"type": "string"}}
    responses: dict[int | str, dict[str, Any]] = {
        200: {"description": "What Explanation.to_json() or to_html() returns.", **answer},
        **{status: {"description": why, **refusal} for status, why in _REFUSALS.items()},
    }

    @router.post(
        "/explain",
        operation_id="explain",
        summary="Explain a text",
        response_class=Response,
        responses=responses,
        openapi_extra={
            "parameters": [_FORMAT],
            "requestBody": {"required": True, **_content(schema)},
        },
    )
    async def explained(request: Request) -> Response:
        """Share the model's score for a text among the text's chunks, as cw.explain does."""
        wants_page = request.headers.get("Accept", "").startswith("text/html")
        kind = request.query_params.get("format", "html" if wants_page else "json")
        check_choice("format", kind, _FORMATS)
        text, options = service.question(await fields_of(request, schema, service.most_characters))

        def work(_: object) -> str:
            e = _explained(service, text, options)
            return e.to_html() if kind == "html" else e.to_json()

        return Response(await tied_to(request, turns.add(work)).result(), media_type=_FORMATS[kind])

    @router.get(
        "/health",
        operation_id="health",
        summary="Say that the server is up",
        response_class=Response,
        responses={200: {"description": "The model is loaded.", **_content(_HEALTH)}},
        openapi_extra={"security": []},
    )
    async def health() -> Response:
        """This needs no token, and makes no model call."""
        return as_json({"status": "ok", "jobs": len(turns)})

    return router


def _content(schema: Schema) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
