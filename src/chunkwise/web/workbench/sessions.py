"""What the server holds for each open workbench: its text, its results and the model's answers."""

from collections import OrderedDict
from dataclasses import dataclass, field

from chunkwise.explainers.text.prepared import TextPrediction
from chunkwise.explanation.cache import Cache
from chunkwise.explanation.record import Explanation
from chunkwise.files.documents.extracted import ExtractedText
from chunkwise.web.guard import Refusal
from chunkwise.web.workbench.jobs import QueuedJob
from chunkwise.web.workbench.questions import Question, Trial

MOST_SESSIONS = 32
_NAME_LENGTHS = range(32, 65)  # long enough that nobody can guess another's


@dataclass(eq=False)
class Findings:
    """All that is known so far about one question."""

    question: Question
    prediction: TextPrediction | None = None
    explanation: Explanation | None = None
    is_finished: bool = False
    origin: str | None = None  # for a run's document: says whether its stored values are shown
    opened: frozenset[int] = frozenset()
    trial: Trial | None = None

    def explained(self) -> Explanation:
        if self.explanation is None:
            raise Refusal(409, "There are no values yet. Press Explain, and wait for some.")
        return self.explanation


@dataclass
class Session:
    findings: Findings | None = None
    job: QueuedJob | None = None  # the latest that explains, or opens a chunk
    file: ExtractedText | None = None  # the latest that was dropped on the page
    _cache: Cache = field(default_factory=Cache)

    def cache(self, most_answers: int) -> Cache:
        """Return the cache of the model's answers, emptied first if it has grown too large."""
        if self._cache.size > most_answers:
            self._cache = Cache()
        return self._cache


class Sessions:
    """The sessions, by the names that their pages made up. The least recently used is dropped."""

    def __init__(self) -> None:
        self._by_name: OrderedDict[str, Session] = OrderedDict()

    def named(self, name: str) -> Session:
        """Return a session, which is begun if it is new."""
        if len(name) not in _NAME_LENGTHS:
            raise Refusal(400, "That request names no session. Reload the page.")
        session = self._by_name.setdefault(name, Session())
        self._by_name.move_to_end(name)
        if len(self._by_name) > MOST_SESSIONS:
            self._by_name.popitem(last=False)
        return session

    def with_findings(self, name: str) -> tuple[Session, Findings]:
        """Return a session that has asked a question, and what has been found."""
        session = self.named(name) if name in self._by_name else None
        if session is None or session.findings is None:
            raise Refusal(410, "The server no longer holds this text. Press Explain to go on.")
        return session, session.findings
