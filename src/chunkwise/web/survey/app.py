"""The participants' routes. They run on the event loop, one at a time, on one connection.

A browser gets its secret key with the landing page, before it enrols. So every request can be
sent again after a lost reply, and changes nothing the second time. At a shared desk the cookie
also keeps the keys of those who went before, newest first, so that their codes are not lost.
"""

import hashlib
import hmac
import re
import secrets
import sqlite3
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlencode

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from chunkwise.errors import InputError
from chunkwise.study.store import Participant, Study
from chunkwise.study.wording import StudyTexts
from chunkwise.web.access import address_of, is_for
from chunkwise.web.limits import Rate, Refusal
from chunkwise.web.survey.forms import read_form, whole
from chunkwise.web.survey.owner import owners_routes
from chunkwise.web.survey.pages import HEADERS, Pages

# What crowd platforms call a participant's id in a link, in lower case.
_ID_NAMES = ("participant", "pid", "prolific_pid", "workerid", "participantid", "participant_id")
_ID = re.compile(r"[\w.@:+-]{1,128}")
_KEY = re.compile(r"[\w-]{43}", re.ASCII)
_COOKIE_DAYS, _MOST_KEYS = 90, 20
_REFUSALS = {
    "taken": "This participant id has already started. Go on in the browser where it did, or ask "
    "to have it released for this one.",
    "finished": "This participant id has already finished. Its code is in the browser where it "
    "did; or ask to have it released for this one.",
    "withdrawn": "You have been withdrawn from this study, and your answers have been erased.",
    "moved": "You have moved to another browser. Go on there: this one takes no more answers. To "
    "come back to this one, ask to be released again, and then open your link.",
    "busy": "This browser is part-way through under another id. Finish that.",
    "stale": "That page is out of date. Open your link again.",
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
    pages = Pages(study, wording)
    # A whole office may share one address.
    of_strangers, of_participants = Rate(1000, 20), Rate(200, 20)

    def keys_of(request: Request) -> dict[str, Participant | None]:
        keys = request.cookies.get(cookie, "").split(".")[:_MOST_KEYS]
        return {key: study.participant(key) for key in keys if _KEY.fullmatch(key)}

    async def admit(request: Request) -> None:
        if not is_for(hosts, request):
            raise Refusal(421, "This study is not served under that name; see --public-name.")
        if who := next(filter(None, keys_of(request).values()), None):
            of_participants.spend(who.number)
        else:
            of_strangers.spend(address_of(request))

    app = FastAPI(openapi_url=None, dependencies=[Depends(admit)])
    app.include_router(owners_routes(folder, study, wording, secret))

    @app.exception_handler(Refusal)
    async def refused(request: Request, refusal: Refusal) -> Response:
        response = pages.message(refusal.status, refusal.message)
        response.headers.update(refusal.headers("results"))
        return response

    @app.exception_handler(sqlite3.Error)
    async def not_saved(request: Request, _: sqlite3.Error) -> Response:
        return await refused(request, Refusal(503, "That could not be saved. Reload to try again."))

    @app.exception_handler(InputError)  # only the owner's routes open the store again
    async def not_read(request: Request, error: InputError) -> Response:
        return await refused(request, Refusal(503, str(error)))

    async def own_form(request: Request) -> tuple[str, dict[str, str]]:
        form = await read_form(request)
        for key in keys_of(request):
            if hmac.compare_digest(form.get("proof", "").encode(), _proof(key).encode()):
                return key, form
        raise Refusal(403, "This study needs cookies. Allow them, and open your link again.")

    def checked_id(given: str | None) -> str | None:
        if not _ID.fullmatch(given or "") and (given or require_id):
            raise Refusal(400, "Your link has no valid participant id. Use the one you were sent.")
        return given or None

    def current(who: Participant, key: str) -> Response:
        _refuse_if_gone(who)
        if who.finished:
            return pages.thanks(str(who.code))
        return pages.question(who.questions, who.answered, who.condition, _proof(key))

    @app.get("/")
    async def home(request: Request) -> Response:
        query = {name.lower(): value.strip() for name, value in request.query_params.items()}
        given = next((query[name] for name in _ID_NAMES if name in query), None)
        keys = keys_of(request)
        known = {key: who for key, who in keys.items() if who}
        for key, who in known.items():
            may_come_back = who.has_moved and given and not study.bar_to(who.platform_id)
            if (not given or given == who.platform_id) and not may_come_back:
                return current(who, key)
        if not all(who.finished or who.withdrawn or who.has_moved for who in known.values()):
            raise Refusal(409, _REFUSALS["busy"])
        if bar := study.bar_to(platform_id := checked_id(given)):
            raise Refusal(409, _REFUSALS[bar])
        key = next((key for key in keys if key not in known), secrets.token_urlsafe(32))
        response = pages.landing(platform_id or "", _proof(key))
        kept, is_secure = ".".join([key, *known][:_MOST_KEYS]), request.url.scheme == "https"
        response.set_cookie(cookie, kept, _COOKIE_DAYS * 86400, secure=is_secure, httponly=True)
        return response

    @app.post("/start")
    async def start(request: Request) -> Response:
        key, form = await own_form(request)
        if form.get("consent") != "yes":
            raise Refusal(400, "To take part, go back and tick the box to agree.")
        platform_id = checked_id(form.get("participant"))
        if refusal := study.enrol(key, platform_id, whole(form, "wording")):
            raise Refusal(409, _REFUSALS[refusal])
        return _onward(platform_id)

    @app.post("/answer")
    async def answer(request: Request) -> Response:
        key, form = await own_form(request)
        if (who := study.participant(key)) is None:
            raise Refusal(403, "You have not started yet. Open your link again.")
        _refuse_if_gone(who)
        position, choice, milliseconds = (whole(form, it) for it in ("position", "choice", "time"))
        is_asked = position is not None and position <= min(who.answered, len(who.questions) - 1)
        if not is_asked or choice is None or choice >= len(labels):
            raise Refusal(400, "That is no answer to your question. Open your link again.")
        if position == who.answered:
            study.record(who, labels[choice], milliseconds and milliseconds / 1000)
        return _onward(who.platform_id)

    return app


def _refuse_if_gone(who: Participant) -> None:
    if who.withdrawn or who.has_moved:
        raise Refusal(409, _REFUSALS["withdrawn" if who.withdrawn else "moved"])


def _onward(platform_id: str | None) -> Response:
    """The id stays in the address, or someone who lost their cookie would return as a stranger."""
    query = f"?{urlencode({'participant': platform_id})}" if platform_id else ""
    return RedirectResponse(f"./{query}", 303, HEADERS)


def _proof(key: str) -> str:
    """Prove that a form is our own: another site can send the cookie, but not read this."""
    return hashlib.sha256(f"form {key}".encode()).hexdigest()[:32]
