"""The routes for a study's owner, which need the secret: results, downloads and the preview.

Those that read every answer are plain functions, so FastAPI runs them in a thread, and each opens
a connection of its own.
"""

import hmac
import io
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from chunkwise.errors import InputError
from chunkwise.files.sheets import write_csv
from chunkwise.study.store import ANSWER_COLUMNS, CONDITIONS, PEOPLE_COLUMNS, Study, opened
from chunkwise.study.wording import StudyTexts
from chunkwise.web.guard import Refusal, Secret
from chunkwise.web.survey.pages import Pages, read_form, whole_number

_DONE = {
    "release": "Released. Ask them to open their link again.",
    "withdraw": "Withdrawn. Their answers are erased.",
}
_UNCLEAR = (
    "Nothing was changed. To withdraw someone, tick the box and press Withdraw. To release them, "
    "leave it unticked and press Release."
)


def owners_routes(folder: Path, study: Study, wording: StudyTexts, secret: str) -> APIRouter:
    password = Secret(secret)
    # A browser sends the password with another site's form too, but that site cannot read this.
    proof = secrets.token_urlsafe(24)

    async def check_password(request: Request) -> None:
        if not password.is_known_to(request):
            raise Refusal(401, "This page needs the owner's secret, as the password.")

    routes = APIRouter(dependencies=[Depends(check_password)])

    def results_page(status: int = 200, problem: str = "", done: str = "") -> Response:
        # These import SciPy, which would delay every start of the server.
        from chunkwise.study.results import analyze_study
        from chunkwise.views.reports.study import owners_page

        with opened(folder) as own:
            people = own.people()
        analysis = analyze_study(folder)
        page = owners_page(analysis, people, proof, problem, _DONE.get(done, ""))
        return HTMLResponse(page, status)

    @routes.get("/results")
    def results(done: str = "") -> Response:
        return results_page(done=done)

    @routes.post("/results")
    def change(form: dict[str, str] = Depends(read_form)) -> Response:  # noqa: B008
        if not hmac.compare_digest(form.get("proof", "").encode(), proof.encode()):
            return results_page(403, "Nothing was changed: that page was out of date. Try again.")
        action, name = form.get("action"), form.get("participant", "").strip()
        if (action, form.get("erase")) not in (("release", None), ("withdraw", "yes")):
            return results_page(400, _UNCLEAR)
        try:
            with opened(folder, to_serve=True) as own:
                if action == "release":
                    own.release(name)
                else:
                    own.withdraw(name)
        except InputError as error:
            return results_page(400, str(error))
        return RedirectResponse(f"results?done={action}#change", 303)

    @routes.get("/answers.csv")
    def answers() -> Response:
        with opened(folder) as own:
            return _download("answers.csv", ANSWER_COLUMNS, own.answers())

    @routes.get("/participants.csv")
    def participants() -> Response:
        with opened(folder) as own:
            return _download("participants.csv", PEOPLE_COLUMNS, own.people())

    @routes.get("/preview")
    async def preview(request: Request) -> Response:
        """The address says which text is shown, so this needs no cookie and stores nothing."""
        condition = request.query_params.get("condition", CONDITIONS[-1])
        if condition not in CONDITIONS:
            raise Refusal(400, f"There is no such condition; choose from {', '.join(CONDITIONS)}.")
        pages, numbers = Pages(study, wording, condition), study.question_numbers()
        if not (text := whole_number(request.query_params, "text")):
            return pages.landing()
        if text > len(numbers):
            return pages.thanks(wording.completion_code or "PREVIEW")
        return pages.question(numbers, text - 1, condition)

    return routes


def _download(name: str, columns: Sequence[str], rows: list[dict[str, Any]]) -> Response:
    write_csv(columns, rows, data := io.BytesIO())
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(data.getvalue(), media_type="text/csv", headers=headers)
