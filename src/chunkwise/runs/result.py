"""What became of one document of a run."""

from dataclasses import dataclass

from chunkwise.explanation.record import Explanation
from chunkwise.runs.corpus.documents import text_and_notes
from chunkwise.runs.jobs.store import Stored
from chunkwise.text.document import ModelInput


@dataclass(frozen=True)
class Result:
    id: str
    truth: str | None  # the corpus's own label
    status: str  # "explained", "failed", "skipped" or "waiting"
    reason: str | None  # why it failed or was skipped
    text: ModelInput | None
    explanation: Explanation | None

    @classmethod
    def of(cls, stored: Stored) -> "Result":
        explanation = None if stored.json is None else Explanation.from_json(stored.json)
        text = stored.payload and text_and_notes(stored.payload)[0]
        return cls(stored.id, stored.truth, stored.status, stored.reason, text, explanation)
