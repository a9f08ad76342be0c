"""The routes. All but the results run on the event loop, one at a time, on one connection.

A browser gets its secret key with the landing page, before it enrols. So every request can be
sent again after a lost reply, and changes nothing the second time.
"""

import hashlib
import hmac
import io
import re
import secrets
import sqlite3
from collections.abc import Collection
from pathlib import Path
from urllib.parse import parse_qsl

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from chunkwise.study.analysis import analyse
from chunkwise.study.answers import from_study
from chunkwise.study.store import Participant, Study, opened
from chunkwise.study.wording import StudyTexts
from chunkwise.survey.pages import HEADERS, page, paragraphs, pieces
from chunkwise.views import study as report
from chunkwise.views.export import write_csv
from chunkwise.web.access import Secret, address_of, is_for
from chunkwise.web.limits import Rate, Refusal, read_body

# What crowd platforms call a participant's id in a link, in lower case.
_ID_NAMES = ("participant", "pid", "prolific_pid", "workerid", "participantid", "participant_id")
_ID = re.compile(r"[\w.@:+-]{1,128}")
_KEY = re.compile(r"[\w-]{43}", re.ASCII)
_COOKIE_DAYS = 90
_LARGEST_BODY = 4096  # bytes
_REFUSALS = {
    "taken": "This participant id has already started. Go on in the browser where it did.",
    "full": "This study is full.",
}


def survey(
    folder: Path,
    study: Study,
    wording: StudyTexts,
    secret: str,
    require_id: bool,
    hosts: Collection[str] | None,
) -> FastAPI:
    """``hosts`` are the only names that it answers to, if any are given."""
    cookie, labels = f"chunkwise-{study.facts['name']}", study.facts["labels"]
    # A whole office may share one address.
    of_strangers, of_participants, owners = Rate(1000, 20), Rate(200, 20), Secret(secret)

    def key_of(request: Request) -> str:
        return key if _KEY.fullmatch(key := request.cookies.get(cookie, "")) else ""

    async def admit(request: Request) -> None:
        if not is_for(hosts, request):
            raise Refusal(421, "This study is not served under that name; see --public-name.")
        if who := study.participant(key_of(request)):
            of_participants.spend(who.number)
        else:
            of_strangers.spend(address_of(request))

    app = FastAPI(openapi_url=None, dependencies=[Depends(admit)])

    @app.exception_handler(Refusal)
    async def refused(request: Request, refusal: Refusal) -> Response:
        response = page("message", wording, refusal.status, message=refusal.message)
        response.headers.update(refusal.headers("results"))
        return response

    @app.exception_handler(sqlite3.Error)
    async def not_saved(request: Request, _: sqlite3.Error) -> Response:
        return await refused(request, Refusal(503, "That could not be saved. Reload to try again."))

    async def own_form(request: Request) -> tuple[str, dict[str, str]]:
        form, key = await _read_form(request), key_of(request)
        if not key or not hmac.compare_digest(form.get("proof", "").encode(), _proof(key).encode()):
            raise Refusal(403, "This study needs cookies. Allow them, and open your link again.")
        return key, form

    def checked_id(given: str | None) -> str | None:
        if not _ID.fullmatch(given or "") and (given or require_id):
            raise Refusal(400, "Your link has no valid participant id. Use the one you were sent.")
        return given or None

    def current(who: Participant, key: str) -> Response:
        if who.finished:
            code = wording.completion_code or who.code
            return page("thanks", wording, thanks=paragraphs(wording.thanks), code=code)
        question = study.question(who.questions[who.answered])
        return page(
            "question",
            wording,
            question=wording.question,
            pieces=pieces(question.text, question.highlights.get(who.condition, [])),
            labels=labels,
            position=who.answered,
            total=len(who.questions),
            proof=_proof(key),
        )

    @app.get("/")
    async def home(request: Request) -> Response:
        query = {name.lower(): value.strip() for name, value in request.query_params.items()}
        given = next((query[name] for name in _ID_NAMES if name in query), None)
        who = study.participant(key := key_of(request))
        if who and (not given or given == who.platform_id):
            return current(who, key)
        if who and not who.finished:
            raise Refusal(409, "This browser is part-way through under another id. Finish that.")
        platform_id = checked_id(given)
        key = key if key and not who else secrets.token_urlsafe(32)  # or the next at a shared desk
        response = page(
            "landing",
            wording,
            instructions=paragraphs(wording.instructions),
            consent=paragraphs(wording.consent),
            total=study.facts["questions"] + len(wording.attention_checks),
            platform_id=platform_id or "",
            proof=_proof(key),
        )
        is_secure = request.url.scheme == "https"
        response.set_cookie(cookie, key, _COOKIE_DAYS * 86400, secure=is_secure, httponly=True)
        return response

    @app.post("/start")
    async def start(request: Request) -> Response:
        key, form = await own_form(request)
        if form.get("consent") != "yes":
            raise Refusal(400, "To take part, go back and tick the box to agree.")
        if refusal := study.enrol(key, checked_id(form.get("participant"))):
            raise Refusal(409, _REFUSALS[refusal])
        return RedirectResponse("./", 303, HEADERS)

    @app.post("/answer")
    async def answer(request: Request) -> Response:
        key, form = await own_form(request)
        if (who := study.participant(key)) is None:
            raise Refusal(403, "You have not started yet. Open your link again.")
        position, choice, milliseconds = (_whole(form, it) for it in ("position", "choice", "time"))
        is_asked = position is not None and position <= min(who.answered, len(who.questions) - 1)
        if not is_asked or choice is None or choice >= len(labels):
            raise Refusal(400, "That is no answer to your question. Open your link again.")
        if position == who.answered:
            study.record(who, labels[choice], milliseconds and milliseconds / 1000)
        return RedirectResponse("./", 303, HEADERS)

    async def owner(request: Request) -> None:
        if not owners.is_known_to(request):
            raise Refusal(401, "Results need the owner's secret, as the password.")

    @app.get("/results", dependencies=[Depends(owner)])
    def results() -> Response:
        return HTMLResponse(report.page(analyse(from_study(folder))), headers=HEADERS)

    @app.get("/answers.csv", dependencies=[Depends(owner)])
    def answers() -> Response:
        with opened(folder) as own:
            write_csv(own.answers(), data := io.BytesIO())
        return Response(data.getvalue(), media_type="text/csv", headers=HEADERS)

    return app


def _proof(key: str) -> str:
    """Prove that a form is our own: another site can send the cookie, but not read this."""
    return hashlib.sha256(f"form {key}".encode()).hexdigest()[:32]


async def _read_form(request: Request) -> dict[str, str]:
    remedies = "Go back, and use the page's form.", "Reload this page."
    body = await read_body(request, _LARGEST_BODY, *remedies)
    return dict(parse_qsl(body.decode(errors="replace")))


def _whole(form: dict[str, str], name: str) -> int | None:
    return int(form[name]) if re.fullmatch(r"[0-9]{1,12}", form.get(name, "")) else None
