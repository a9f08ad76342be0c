"""What the server holds for each open workbench: its text, its answers and the model's scores."""

from collections import OrderedDict
from dataclasses import dataclass, field

from chunkwise.explanation.cache import Cache
from chunkwise.explanation.record import Explanation
from chunkwise.files.documents.extracted import ExtractedText
from chunkwise.web.limits import Refusal
from chunkwise.web.workbench.questions import Prediction, Question, Trial
from chunkwise.web.workbench.service import Service
from chunkwise.web.workbench.turns import Job

MOST_SESSIONS = 32
_NAME_LENGTHS = range(32, 65)  # long enough that nobody can guess another's
_PUT_AWAY = "The server no longer holds this text. Press Explain to go on."


@dataclass(eq=False)
class Answers:
    """These are all about one question."""

    question: Question
    prediction: Prediction | None = None
    explanation: Explanation | None = None
    is_finished: bool = False
    origin: str | None = None  # for a run's document: whether the run's own values are shown
    opened: frozenset[int] = frozenset()
    trial: Trial | None = None


@dataclass
class Session:
    answers: Answers | None = None
    job: Job | None = None  # the latest that explains or opens
    file: ExtractedText | None = None  # the latest that was dropped
    cache: Cache = field(default_factory=Cache)

    def scores(self, service: Service) -> Cache:
        """Return the cache of the model's answers, emptied first if it has grown too large."""
        if self.cache.size > 2 * service.most_calls:
            self.cache = Cache()
        return self.cache


class Sessions:
    """A page makes up its session's name. The one that was used least lately makes room."""

    def __init__(self) -> None:
        self._named: OrderedDict[str, Session] = OrderedDict()

    def named(self, name: str) -> Session:
        if len(name) not in _NAME_LENGTHS:
            raise Refusal(400, "That request names no session. Reload the page.")
        self._named[name] = session = self._named.pop(name, None) or Session()
        if len(self._named) > MOST_SESSIONS:
            self._named.popitem(last=False)
        return session

    def answers(self, name: str) -> Answers:
        if name not in self._named or (answers := self.named(name).answers) is None:
            raise Refusal(410, _PUT_AWAY)
        return answers
