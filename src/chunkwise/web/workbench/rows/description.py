"""What OpenAPI says of ``POST /reasons``, with the served model's own columns."""

from typing import Any

from pydantic import BaseModel, Field

from chunkwise.explanation.parts import Decision, Reason
from chunkwise.web.workbench.api import RefusalReply, described_refusals
from chunkwise.web.workbench.rows.columns import Cell
from chunkwise.web.workbench.rows.service import RowService

_ID = Field(None, description="The row's own, if the server was given a column of ids.")


class ReasonsReply(BaseModel):
    """One row's answer, as RowExplainer.reasons gives it."""

    id: str | int | None = _ID
    decision: Decision | None = Field(description="Null if the server has no adverse outcome.")
    reasons: list[Reason] = Field(description="The strongest first.")
    values: dict[str, float] = Field(description="By group. They add up to score less base.")
    stderr: dict[str, float] = Field(description="The 95% interval is the value ± 1.96 of these.")
    label: str = Field(description="The label that the numbers are about.")
    scale: str = Field(description="What the values, base and score are measured in.")
    base: float = Field(description="The background's mean score.")
    score: float = Field(description="The row's score.")
    probability: float | None = Field(description="Of the label, if the model gives one.")
    predicted: str = Field(description="The model's own label, whatever the cut-off.")
    protected: dict[str, float] = Field(
        description="The own effect of each protected column that counts against the row."
    )
    trifles: int = Field(description="How many reasons are left out for being too small.")
    reference: str | None = Field(description="Whom the row is compared with; null for everyone.")
    notes: list[str] = Field(description="What to know before trusting the numbers.")
    note_codes: list[str] = Field(description="For each note, a code that outlives its wording.")


class RowRefusalReply(RefusalReply):
    """Why one row has no answer."""

    id: str | int | None = _ID
    status: int | None = Field(None, description="The status that the row gets by itself.")
    column: str | None = Field(None, description="The column to blame, if there is one.")


def described_route(service: RowService) -> dict[str, Any]:
    """Return the arguments that describe the route to FastAPI."""
    responses = described_refusals(
        {
            413: f"The request is too large, or has over {service.most_rows:,} rows.",
            503: "The queue is full, or the model hangs; see Retry-After.",
        }
    )
    responses[200] = {
        "description": "A row's answer; or for a list, each row's answer or refusal, in order.",
        "model": ReasonsReply | list[ReasonsReply | RowRefusalReply],
    }
    responses[422] = {"description": "A cell or a field cannot be used.", "model": RowRefusalReply}
    # The route reads its own body, since FastAPI would put no bound on its size.
    body = {"application/json": {"schema": _body(service), "example": _example(service)}}
    return {
        "operation_id": "reasons",
        "summary": "Give the decision and the reasons for a row, or for each of a list",
        "responses": responses,
        "openapi_extra": {"requestBody": {"required": True, "content": body}},
    }


def _example(service: RowService) -> dict[str, Cell]:
    """FastAPI drops a null, so a column that the background leaves empty gets a blank cell."""
    return {name: "" if cell is None else cell for name, cell in service.typical.items()}


def _body(service: RowService) -> dict[str, Any]:
    row = {
        "title": "Row",
        "description": "Cells by column; null is missing. The example is typical, and no real row.",
        "type": "object",
        "properties": {name: column.schema() for name, column in service.columns.items()},
        "required": list(service.columns),
    }
    rows = {"type": "array", "items": row, "maxItems": service.most_rows}
    count = {"type": "integer", "minimum": 0, "default": service.chosen.top}
    with_options = [
        {
            "type": "object",
            "properties": {name: schema, "k": {**count, "description": "The most reasons."}},
            "required": [name],
            "additionalProperties": False,
        }
        for name, schema in (("row", row), ("rows", rows))
    ]
    return {"anyOf": [row, rows, *with_options]}
