"""Running a study: what is recorded, what its owner can do, and studies of the release."""

import io
import json
import re
import shutil
import sqlite3
import struct
from hashlib import sha256

import pandas as pd
import pytest
from studies import SECRET, STEPS, Simulated, field, in_process, rows, serving
from support import ROOT, SCROLLING, shape_of

from chunkwise.errors import InputError
from chunkwise.study.results import analyze_study
from chunkwise.web.listening import listening, public_address
from chunkwise.web.options import AddressOptions

FORMATS, OWNER = ROOT / "tests" / "formats", ("", SECRET)


@pytest.fixture
def old(tmp_path):
    """As the release left it: six people have finished, and a seventh has given three answers."""
    folder = shutil.copytree(FORMATS / "study-1", tmp_path / "study")
    (folder / "owner.secret").write_text(SECRET)
    return folder


@pytest.fixture
def folder(old):
    for table in ("participants", "answers"):
        rows(old, f"DELETE FROM {table}")
    return old


def edit(folder, before, after):
    text = (folder / "study.toml").read_text("utf-8")
    assert before in text
    (folder / "study.toml").write_text(text.replace(before, after), "utf-8")


def code_in(page):
    return re.search(r'class="cw-code">([^<]*)', page)[1]


def download(client, name):
    reply = client.get(name, auth=OWNER)
    assert "attachment" in reply.headers["Content-Disposition"]
    return pd.read_csv(io.StringIO(reply.text), keep_default_na=False)


def change(client, action, name, **more):
    page = client.get("results", auth=OWNER).text
    form = {"proof": field("proof", page), "action": action, "participant": name} | more
    return client.post("results", data=form, auth=OWNER)


def test_a_double_tap_a_pause_a_return_and_a_hung_server(folder, browser):
    def shown(page, number):
        page.get_by_text(f"Text {number} of {STEPS}").wait_for()
        page.wait_for_load_state()

    def ready(page):
        page.locator("button").first.click(trial=True)

    def hide(page, is_hidden):
        page.evaluate(
            """value => { Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange")); }""",
            is_hidden,
        )

    # The texts are so long that the buttons start below the fold.
    rows(folder, f"UPDATE questions SET text = text || '{' And so on.' * 60}' WHERE number <= 6")
    options = {"viewport": {"width": 360, "height": 400}, "has_touch": True}
    with serving(folder) as server, browser.new_context(**options) as context:
        page = context.new_page()
        page.goto(f"{server.url}?pid=simulated")
        page.get_by_label("I have read this").check()
        page.get_by_role("button", name="Start").click()
        shown(page, 1)
        ready(page)

        # The second press comes 300 ms after the next text, on a clock that no load can stretch.
        page.clock.install(time=0)
        page.clock.pause_at(1)
        page.keyboard.press("1")
        shown(page, 2)
        page.clock.run_for(300)
        page.keyboard.press("1")
        page.clock.run_for(300)
        page.get_by_role("button", name="liked").tap()
        shown(page, 3)
        page.clock.run_for(300)
        (button := page.get_by_role("button", name="liked")).scroll_into_view_if_needed()
        box = button.bounding_box()
        page.touchscreen.tap(box["x"] + 9, box["y"] + 9)

        # 300 + 300 ms of reading, an hour in another window, 400 ms, a closed tab, and 600 ms.
        page.clock.run_for(300)
        hide(page, True)
        page.clock.fast_forward(3_600_000)
        hide(page, False)
        page.clock.run_for(400)
        page.goto("about:blank")
        page.close()
        page = context.new_page()
        page.goto(server.url)
        shown(page, 3)
        page.clock.run_for(600)
        # The server counts no more time than it saw pass.
        rows(folder, "UPDATE answers SET received = received - 3700")

        held = []
        page.route("**/answer", lambda route: held.append(route), times=1)
        page.keyboard.press("1")
        assert page.locator("[aria-pressed] bdi").inner_text() == "hated"
        page.clock.run_for(2000)
        assert page.inner_text("#status").startswith("You chose “hated”. It is not saved yet")
        assert 0 <= page.locator("#status").bounding_box()["y"] < 100
        page.clock.resume()
        page.clock.run_for(10_000)
        shown(page, 4)
        assert page.evaluate("localStorage.length") <= 1
    stored = rows(folder, "SELECT answer, seconds FROM answers ORDER BY position")
    assert [answer for answer, _ in stored] == ["hated", "liked", "hated"]
    assert stored[2][1] == pytest.approx(1.6, abs=0.01)


def test_the_record_has_the_consent_and_the_code_that_were_shown(folder):
    with in_process(folder) as client:
        early, late, idle = (Simulated("/", name, client) for name in ("early", "late", "idle"))
        wording = field("wording", early.arrive().text)
    edit(folder, "Taking part is voluntary", "New terms")
    edit(folder, 'completion_code = ""', 'completion_code = "A&B"\ncontact = "<i>@lab.example"')
    edit(folder, "thanks =", 'completion_url = "https://crowd.example/done?cc={code}"\nthanks =')
    with in_process(folder) as client:
        early._client = late._client = idle._client = client
        assert early.agree(wording="99").status_code == 409
        assert early.agree(wording=wording).status_code == 303
        late.start(), idle.start()
        page = early.finish()
        assert 'href="https://crowd.example/done?cc=A%26B"' in page
        refusal = Simulated("/", "idle", client).arrive()
        assert (refusal.status_code, "&lt;i&gt;@lab.example" in refusal.text) == (409, True)
    edit(folder, '"A&B"', '""')
    with in_process(folder) as client:
        early._client = late._client = client
        codes = {"early": "A&B", "late": code_in(late.finish()), "idle": ""}
        assert code_in(early.finish()) == "A&amp;B"
        people, answers = download(client, "participants.csv"), download(client, "answers.csv")
    for table in (people, answers):
        assert dict(zip(table.participant, table.code, strict=True)) == codes
    assert [it[:9] for it in people.consent] == ["Taking pa", "New terms", "New terms"]
    edit(folder, "https://crowd", "javascript://crowd")
    with pytest.raises(InputError, match="no web address"), in_process(folder):
        pass


def test_a_code_survives_another_ids_link(folder):
    with in_process(folder) as client:
        desk = Simulated("/", "first", client)
        desk.start()
        first, desk.name = code_in(desk.finish()), "second"
        assert "Consent" in desk.arrive().text
        assert code_in(desk.send("GET").text) == first
        desk.agree()
        assert desk.agree(participant="third").status_code == 409
        assert code_in(desk.send("GET", params={"pid": "first"}).text) == first
        assert code_in(desk.finish()) != first
        assert code_in(desk.send("GET", params={"pid": "first"}).text) == first


def test_a_preview_counts_for_nothing_and_locks_nothing(folder):
    with in_process(folder) as client:
        assert [client.get(it).status_code for it in ("preview", "participants.csv")] == [401] * 2

        def preview(**place):
            return client.get("preview", params=place, auth=OWNER)

        assert "Consent" in preview().text
        marked = [("<mark>" in preview(condition=it, text=1).text) for it in ("control", "token")]
        assert marked == [False, True]
        assert field("text", preview(text=STEPS).text) == str(STEPS + 1)
        assert code_in(preview(text=STEPS + 1).text) == "PREVIEW"
        assert preview(condition="other").status_code == 400
        assert "Too early to say" in client.get("results", auth=OWNER).text
        empty = download(client, "answers.csv")
        assert (len(empty), empty.columns[0], empty.columns[-1]) == (0, "participant", "code")
    edit(folder, "To show that", "So that")
    with in_process(folder):
        assert rows(folder, "SELECT * FROM participants") == []


def test_release_and_withdrawal(folder):
    with in_process(folder) as client:
        phone, laptop, third = (Simulated("/", "-ann", client) for _ in range(3))
        phone.start()
        phone.answer(0, 0)
        assert laptop.arrive().status_code == 409
        assert change(client, "release", "-ann", proof="another site's").status_code == 403
        assert "No participant is called" in change(client, "release", "bob").text
        onward = change(client, "release", "-ann").headers["Location"]
        assert "Released." in client.get(onward, auth=OWNER).text
        assert laptop.start().status_code == 303
        assert field("position", laptop.send("GET").text) == "1"
        assert (phone.answer(1, 0).status_code, third.arrive().status_code) == (409, 409)
        laptop.finish()
        assert download(client, "participants.csv").iloc[0, [0, 2, 3]].tolist() == [
            "'-ann",
            "inattentive",
            STEPS,
        ]

        assert change(client, "withdraw", "-ann").status_code == 400
        assert len(download(client, "answers.csv")) == STEPS
        assert change(client, "withdraw", "-ann", erase="yes").status_code == 303
        assert laptop.answer(0, 0).status_code == 409
        assert all("withdrawn" in who.arrive().text for who in (laptop, third))
        assert "cannot go on" in change(client, "release", "-ann").text
        assert (len(download(client, "answers.csv")), rows(folder, "SELECT * FROM answers")) == (
            0,
            [],
        )
    assert analyze_study(folder).notes[0] == "Withdrawn, and left out: 1 participant."
    edit(folder, "To show that", "So that")
    with in_process(folder):
        assert rows(folder, "SELECT 1 FROM questions WHERE text LIKE 'So that%'") == [(1,), (1,)]


MOVED = "You have moved to another browser"


@pytest.mark.parametrize("finishes", [False, True])
def test_a_browser_that_was_left_says_so_and_enrols_nobody(folder, finishes):
    with in_process(folder) as client:
        phone, laptop = (Simulated("/", "ann", client) for _ in range(2))
        assert phone.start().headers["Location"] == "./?participant=ann"
        change(client, "release", "ann")
        assert phone.answer(0, 1).status_code == 303  # it counts until another browser takes over
        laptop.start()
        if finishes:
            laptop.finish()
    with in_process(folder) as client:
        phone._client = laptop._client = client
        stored = [rows(folder, f"SELECT * FROM {it}") for it in ("participants", "answers")]
        for reply in (
            phone.answer(1, 0),
            phone.agree(),
            phone.agree(participant=""),
            phone.send("GET"),
            phone.arrive(),
        ):
            assert (reply.status_code, MOVED in reply.text) == (409, True)
        assert stored == [rows(folder, f"SELECT * FROM {it}") for it in ("participants", "answers")]

        change(client, "release", "ann")
        assert phone.start().status_code == 303
        assert code_in(phone.finish())
        assert MOVED in laptop.send("GET").text
        laptop.name = "bob"  # at a shared desk
        assert laptop.start().status_code == 303
        assert field("position", laptop.send("GET").text) == "0"
    assert rows(folder, "SELECT platform_id FROM participants") == [("ann",), ("bob",)]


def test_refused_answers_and_enter_in_a_browser(folder, browser):
    owner = {"http_credentials": {"username": "", "password": SECRET}}
    status = "SELECT withdrawn IS NOT NULL, released IS NOT NULL FROM participants"

    def started(context):
        page = context.new_page()
        page.goto(f"{server.url}?PROLIFIC_PID=ann")
        page.get_by_label("I have read this").check()
        page.keyboard.press("Enter")
        page.get_by_text(f"Text 1 of {STEPS}").wait_for()
        page.keyboard.press("Enter")  # which chooses no label
        return page

    with (
        serving(folder) as server,
        browser.new_context() as phone,
        browser.new_context(**owner) as laptop,
    ):
        old, desk, sent = started(phone), laptop.new_page(), []
        desk.goto(f"{server.url}results")
        desk.expose_function("sent", sent.append)
        desk.evaluate("addEventListener('submit', (event) => sent(event.submitter.value))")
        name, box = desk.get_by_label("Participant", exact=True), desk.get_by_label("Erase their")
        name.fill("ann")
        box.check()
        box.press("Enter")
        name.press("Enter")
        desk.get_by_role("button", name="Release").click()  # with the box still ticked
        desk.get_by_text("Nothing was changed").wait_for()
        assert (
            desk.get_by_role("alert").bounding_box()["y"] < desk.locator("h1").bounding_box()["y"]
        )
        assert (sent, rows(folder, status)) == (["release"], [(0, 0)])

        name.fill("ann")
        desk.get_by_role("button", name="Release").press("Enter")
        desk.get_by_text("Released.").wait_for()
        new = started(laptop)
        old.get_by_role("button", name="liked").click()
        old.get_by_text(MOVED).wait_for()
        old.reload()
        assert MOVED in old.inner_text("main")

        laptop.clear_cookies()
        new.get_by_role("button", name="liked").click()
        new.get_by_text("needs cookies").wait_for()
        new.reload()
        assert "has already started" in new.inner_text("main")
    assert (rows(folder, status), rows(folder, "SELECT * FROM answers")) == ([(0, 0)], [])


def test_withdrawn_answers_are_nowhere_on_the_disk(folder):
    def on_disk():
        stored = b"".join(path.read_bytes() for path in folder.glob("study.sqlite*"))
        return [struct.pack(">d", when) in stored for [when] in received]

    with in_process(folder) as client:
        for name in ("ann", "bob"):
            (person := Simulated("/", name, client)).start()
            person.finish()
        received = rows(folder, "SELECT received FROM answers ORDER BY participant")
        assert on_disk() == [True] * 2 * STEPS
        assert change(client, "withdraw", "ann", erase="yes").status_code == 303
        assert on_disk() == [False] * STEPS + [True] * STEPS


def test_the_owners_page_on_a_phone(old, open_page):
    with in_process(old) as client:
        html = client.get("results", auth=OWNER).text
    assert SECRET not in html
    page = open_page(html, viewport={"width": 360, "height": 700})
    assert page.locator("#people tbody tr").count() == 7
    assert page.locator("#people tbody tr").first.inner_text().split()[:4] == [
        *("simulated-6", "control", "unfinished", "3")
    ]
    assert page.locator(".cw-scroll").evaluate_all(SCROLLING) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_study_of_the_release_goes_on(old):
    key = "k" * 43
    rows(
        old, f"UPDATE participants SET key = x'{sha256(key.encode()).hexdigest()}' WHERE number = 7"
    )
    # The owner had set a common code before the sixth person began.
    common = "json_set(json, '$.completion_code', 'COMMON')"
    rows(old, f"INSERT INTO wordings SELECT 2, {common} FROM wordings")
    rows(old, "UPDATE participants SET wording = 2 WHERE number > 5")
    answers, people = (rows(old, f"SELECT * FROM {it}") for it in ("answers", "participants"))
    before = analyze_study(old)
    assert rows(old, "PRAGMA user_version") == [(1,)]
    with in_process(old) as client:
        assert rows(old, "PRAGMA user_version") == [(3,)]
        assert analyze_study(old) == before
        assert [it[:8] for it in rows(old, "SELECT * FROM participants")] == people
        codes = download(client, "participants.csv").code.tolist()
        assert codes == [*(it[5] for it in people[:5]), "COMMON", ""]
        halfway = Simulated("/", "simulated-6", client)
        halfway.cookie = f"chunkwise-8a2bff2e={key}"
        assert field("position", halfway.arrive().text) == "3"
        assert code_in(halfway.finish()) == people[6][5]
    assert rows(old, "SELECT * FROM answers")[: -(STEPS - 3)] == answers
    sample = shutil.copytree(FORMATS / "study-3", old.parent / "sample")
    columns = """SELECT tables.name, its.name, its.type
        FROM sqlite_master AS tables, pragma_table_info(tables.name) AS its ORDER BY 1, cid"""
    assert rows(old, columns) == rows(sample, columns)
    rows(old, "PRAGMA user_version = 4")
    with pytest.raises(InputError, match="upgrade chunkwise"):
        analyze_study(old)


@pytest.mark.parametrize("version", [2, 3])
def test_each_format_version_opens(tmp_path, version):
    folder = shutil.copytree(FORMATS / f"study-{version}", tmp_path / "study")
    sample, found = json.loads((folder / "analysis.json").read_text()), analyze_study(folder)
    assert shape_of(sample) <= shape_of(json.loads(found.to_json()))
    # The sample's last note is about the plan, which `recruitment` speaks of.
    assert (found.verdict.answer, found.notes) == (
        sample["verdict"]["answer"],
        sample["notes"][:-1],
    )
    assert (found.planned, found.recruitment.more["control"]) == (269, 266)
    with in_process(folder) as client:
        people = download(client, "participants.csv")
    assert people.status.value_counts().to_dict() == {
        "finished": 9,
        "unfinished": 1,
        "withdrawn": 1,
    }
    assert people.released.sum() == 1


@pytest.mark.parametrize(
    ("given", "link"),
    [
        ("study.example:8443", "https://study.example:8443/"),
        ("HTTPS://Study.Example:443/lab", "https://study.example/lab/"),
        ("http://bücher.example/", "http://xn--bcher-kva.example/"),
        ("::1", "https://[::1]/"),
    ],
)
def test_a_public_name_may_be_an_address(given, link, folder):
    assert public_address(given).geturl() == link
    address = AddressOptions(port=0, public_name=given)
    with listening(address) as site, in_process(folder, site.hosts) as client:
        hosts = (link.split("/")[2], "other.example")
        assert [client.get("/", headers={"Host": it}).status_code for it in hosts] == [200, 421]


@pytest.mark.parametrize("given", ["study.example:port", "https://", "a b", "ftp://study.example"])
def test_a_bad_public_name_is_one_line(given, folder, command):
    status, _, err = command("study", "serve", folder, "--port", 0, "--public-name", given)
    assert (status, err.count("\n"), "is no host name" in err) == (1, 1, True)


def test_every_reply_is_guarded_and_a_failure_is_a_page(folder, monkeypatch, capsys):
    def failing(error):
        def fail(*_):
            raise error

        monkeypatch.setattr("chunkwise.study.store.Study.obstacle_to", fail)
        return client.get("/")

    with in_process(folder) as client:
        replies = [client.get(path, auth=OWNER) for path in ("/", "answers.csv", "nothing")]
        replies += [failing(sqlite3.OperationalError("disk full")), failing(KeyError("Ann Lee"))]
    assert [reply.status_code for reply in replies] == [200, 200, 404, 503, 500]
    for reply in replies:
        assert reply.headers["Cache-Control"] == "no-store"
        assert "frame-ancestors 'none'" in reply.headers["Content-Security-Policy"]
    assert "Reload to try again" in replies[3].text
    logged = capsys.readouterr().err
    assert ("KeyError" in logged, "Ann Lee" in logged + replies[4].text) == (True, False)
