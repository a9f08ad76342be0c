"""Serving a study, and the participants' routes.

The routes run on the event loop, one at a time, and share one connection to the store. A browser
gets its secret key in a cookie with the landing page, before it enrols. So every request can be
sent again after a lost reply, and changes nothing the second time. On a shared computer the cookie
also keeps the keys of earlier participants, newest first, so that their codes are not lost.
"""

import hashlib
import hmac
import re
import secrets
import sqlite3
from collections.abc import Collection
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from chunkwise.errors import InputError
from chunkwise.files.source import read_file
from chunkwise.progress import say
from chunkwise.study.store import SECRET_FILE, Participant, Study, opened
from chunkwise.study.wording import WORDING_FILE, StudyTexts, read_wording
from chunkwise.web.guard import SHORTEST_SECRET, Guard, RateLimit, Refusal, address_of
from chunkwise.web.listening import listening
from chunkwise.web.options import AddressOptions
from chunkwise.web.survey.owner import owners_routes
from chunkwise.web.survey.pages import SCRIPT_HASH, Pages, read_form, whole_number

# What crowd platforms call a participant's id in a link, in lower case.
_ID_NAMES = ("participant", "pid", "prolific_pid", "workerid", "participantid", "participant_id")
_ID = re.compile(r"[\w.@:+-]{1,128}")
_KEY = re.compile(r"[\w-]{43}", re.ASCII)
_COOKIE_SECONDS = 90 * 24 * 3600
_MOST_KEYS = 20  # in one cookie
_MOST_CONNECTIONS = 1000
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


def serve(folder: Path, address: AddressOptions, require_id: bool) -> None:
    """Serve a study until Ctrl-C."""
    with opened(folder, to_serve=True) as study:
        wording = read_wording(folder, study.facts["labels"])
        secret = read_file(folder / SECRET_FILE, None)[0].strip()
        if len(secret) < SHORTEST_SECRET:
            raise InputError(f"Put {SHORTEST_SECRET} or more characters in {folder / SECRET_FILE}.")
        study.open_with(wording)
        with listening(address) as site:
            app = survey(folder, study, wording, secret, require_id, site.hosts)
            url = site.public.geturl() if site.public else site.url
            say(f"Serving at {site.url} until Ctrl-C. A link may add ?participant=ID.")
            if site.public:
                say(f"The link for participants is {url}")
            say(f"Try it, uncounted, at {url}preview and follow it at {url}results")
            say(f"The password for both is in {folder / SECRET_FILE}, with any user name.")
            if not wording.contact:
                say(f"Note: {folder / WORDING_FILE} has no contact for people who get stuck.")
            if not site.is_loopback:
                say("Whoever can reach this address can read the texts, and it is not encrypted.")
            site.serve(app, _MOST_CONNECTIONS)


def survey(
    folder: Path,
    study: Study,
    wording: StudyTexts,
    secret: str,
    require_id: bool,
    hosts: Collection[str] | None,
) -> FastAPI:
    """Return the app. It answers only to the names in ``hosts``, if there are any."""
    cookie, labels = f"chunkwise-{study.facts['name']}", study.facts["labels"]
    pages = Pages(study, wording)
    # Those who have not enrolled are known only by an address, which a whole office may share.
    rate_by_address, rate_by_participant = RateLimit(1000, 20), RateLimit(200, 20)

    def keys_of(request: Request) -> dict[str, Participant | None]:
        keys = request.cookies.get(cookie, "").split(".")[:_MOST_KEYS]
        return {key: study.participant(key) for key in keys if _KEY.fullmatch(key)}

    def admit(request: Request) -> None:
        if who := next(filter(None, keys_of(request).values()), None):
            rate_by_participant.spend(who.number)
        else:
            rate_by_address.spend(address_of(request))

    def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, sqlite3.Error):
            refusal = Refusal(503, "That could not be saved. Reload to try again.")
        elif isinstance(error, InputError):  # one of the owner's routes could not open the store
            refusal = Refusal(503, str(error))
        else:
            refusal = Refusal.of(error)
        response = pages.message(refusal.status, refusal.message)
        response.headers.update(refusal.headers("results"))
        return response

    app = FastAPI(openapi_url=None)
    app.add_middleware(Guard, hosts, SCRIPT_HASH, admit, refuse)
    app.include_router(owners_routes(folder, study, wording, secret))

    async def own_form(request: Request) -> tuple[str, dict[str, str]]:
        """Return a posted form, and the key in the cookie that it proves to belong to."""
        form = await read_form(request)
        for key in keys_of(request):
            if hmac.compare_digest(form.get("proof", "").encode(), _proof(key).encode()):
                return key, form
        raise Refusal(403, "This study needs cookies. Allow them, and open your link again.")

    def checked_id(given: str | None) -> str | None:
        if not given and not require_id:
            return None
        if not _ID.fullmatch(given or ""):
            raise Refusal(400, "Your link has no valid participant id. Use the one you were sent.")
        return given

    def next_page(who: Participant, key: str, offers_start: bool) -> Response:
        if gone := _why_gone(who):
            return pages.message(409, gone, offers_start and who.withdrawn)
        if who.finished:
            return pages.thanks(str(who.code), offers_start)
        return pages.question(who.questions, who.answered, who.condition, _proof(key))

    @app.get("/")
    async def home(request: Request) -> Response:
        # Platforms put an address such as jo+tag@x.org in a link as it is, and no id has a space.
        pairs = parse_qsl(request.url.query.replace("+", "%2B"), keep_blank_values=True)
        query = {name.lower(): value.strip() for name, value in pairs}
        given = next((query[name] for name in _ID_NAMES if name in query), None)
        keys, is_new = keys_of(request), "new" in query  # the next person at a shared device
        known = {key: who for key, who in keys.items() if who}
        for key, who in known.items():
            may_come_back = who.has_moved and given and not study.obstacle_to(who.platform_id)
            is_theirs = given == who.platform_id if given else not (is_new and _is_done(who))
            if is_theirs and not may_come_back:
                return next_page(who, key, offers_start=not given and not require_id)
        if not all(map(_is_done, known.values())):
            raise Refusal(409, _REFUSALS["busy"])
        platform_id = checked_id(given)
        if obstacle := study.obstacle_to(platform_id):
            raise Refusal(409, _REFUSALS[obstacle])
        key = next((key for key in keys if key not in known), secrets.token_urlsafe(32))
        response = pages.landing(platform_id or "", _proof(key))
        kept = ".".join([key, *known][:_MOST_KEYS])
        is_secure = request.url.scheme == "https"
        response.set_cookie(cookie, kept, _COOKIE_SECONDS, secure=is_secure, httponly=True)
        return response

    @app.post("/start")
    async def start(request: Request) -> Response:
        key, form = await own_form(request)
        if form.get("consent") != "yes":
            raise Refusal(400, "To take part, go back and tick the box to agree.")
        platform_id = checked_id(form.get("participant"))
        if refusal := study.enrol(key, platform_id, whole_number(form, "wording")):
            raise Refusal(409, _REFUSALS[refusal])
        return _redirect_home(platform_id)

    @app.post("/answer")
    async def answer(request: Request) -> Response:
        key, form = await own_form(request)
        if (who := study.participant(key)) is None:
            raise Refusal(403, "You have not started yet. Open your link again.")
        if gone := _why_gone(who):
            raise Refusal(409, gone)
        position, choice = whole_number(form, "position"), whole_number(form, "choice")
        milliseconds = whole_number(form, "time")
        is_asked = position is not None and position <= min(who.answered, len(who.questions) - 1)
        if not is_asked or choice is None or choice >= len(labels):
            raise Refusal(400, "That is no answer to your question. Open your link again.")
        if position == who.answered:
            study.record(who, labels[choice], milliseconds / 1000 if milliseconds else None)
        return _redirect_home(who.platform_id)

    return app


def _is_done(who: Participant) -> bool:
    """Say whether this browser takes no more answers from someone."""
    return who.finished or who.withdrawn or who.has_moved


def _why_gone(who: Participant) -> str | None:
    if who.withdrawn or who.has_moved:
        return _REFUSALS["withdrawn" if who.withdrawn else "moved"]
    return None


def _redirect_home(platform_id: str | None) -> Response:
    """The id stays in the address, or someone who lost their cookie would return as a stranger."""
    query = f"?{urlencode({'participant': platform_id})}" if platform_id else ""
    return RedirectResponse(f"./{query}", 303)


def _proof(key: str) -> str:
    """Return a form's CSRF token. Another site can send the cookie, but cannot read this."""
    return hashlib.sha256(f"form {key}".encode()).hexdigest()[:32]
