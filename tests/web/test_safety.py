"""Who may see and change what, and that users' text stays text."""

import re
import signal
import subprocess
import sys

import httpx
import pytest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.routing import Mount

import pgwake.web
from pgwake.web import application, guard
from pgwake.web.screens import actions
from support.database import PASSWORD
from support.flows import drain
from support.long_work import settle
from support.pages import Client, fail, open_gate

POSTS = [path for method, path, _ in application._SCREENS if method == "POST"]
CHANGES = sorted({path.format(id=1, action=action) for path in POSTS for action in actions._ACTIONS})
ROUTES = [(method, path.format(id=1, action="delete")) for method, path, _ in application._SCREENS]
ROUTES += [("GET", "/static/page.css"), ("GET", "/nowhere"), ("PUT", "/")]


def everything(db):
    return db.rows("select * from wake.jobs"), db.rows("select * from wake.events")


def test_the_command_shows_nothing_without_its_token_and_logs_no_secret(db, pgwake, member):
    db.insert(name="private-name")
    token = "a token/with+odd=marks"
    dsn = member("write").dsn
    web = pgwake.start("web", "--dsn", dsn, "--listen", "127.0.0.1:0", "--read-only", env={"PGWAKE_WEB_TOKEN": token})
    web.wait_for("token=")
    link = web.log.split()[-1]
    origin = link.partition("/?")[0]

    with httpx.Client(base_url=origin, trust_env=False) as client:
        for method, path in [*ROUTES, ("GET", "/?token=wrong"), ("GET", "/?token="), ("GET", "/?token=%ff")]:
            answer = client.request(method, path)
            assert answer.status_code == 401 and answer.text.startswith("This page needs its token"), path

        welcome = client.get(f"{origin}//jobs", params={"token": token, "q": "a b"})
        assert welcome.headers["location"] == "/jobs?q=a+b"
        assert re.search("HttpOnly.*SameSite=lax", welcome.headers["set-cookie"])
        client.cookies.clear()
        client.get(link)
        job = client.get("/jobs/1").text
        assert "private-name" in job and "read-only" in job and "Run now" not in job

    taken = pgwake("web", "--listen", origin.removeprefix("http://"))
    assert taken.returncode == 1 and "Give --listen a free port" in taken.stderr
    web.signal(signal.SIGTERM)
    assert web.wait() == 0
    assert web.log == f"The page is at {link}\n" and PASSWORD not in web.log


def test_only_the_page_needs_the_extra():
    script = """
import sys
sys.modules.update(dict.fromkeys(["starlette", "uvicorn", "jinja2", "psycopg_pool"]))
import pgwake.cli.dev, pgwake.cli.run
assert "pgwake.web" not in sys.modules
sys.argv[1:] = ["web"]
pgwake.cli.main()"""

    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert result.returncode == 1 and result.stderr.endswith("pip install 'pgwake[web]'\n")


def test_authorize_decides_every_request_and_only_true_lets_it_in(db, serve):
    db.insert(name="private-name")
    verdict = False

    async def authorize(request):
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    page = serve(authorize=authorize)
    assert {page.request(method, path).status_code for method, path in ROUTES} == {403}
    for verdict, status in [  # noqa: B007
        (None, 403),
        ("no", 403),
        (HTTPException(401, headers={"WWW-Authenticate": "Basic"}), 401),
        (RedirectResponse("/login", 303), 303),
        (True, 200),
    ]:
        answer = page.get("/jobs/1", follow_redirects=False)
        assert (answer.status_code, "private-name" in answer.text) == (status, status == 200)

    verdict = False
    assert serve(authorize=lambda request: authorize(request)).get("/").status_code == 403
    with pytest.raises(pgwake.Error, match="authorize must be a function"):
        pgwake.web.app(db.dsn, authorize=None)


def test_mounted_under_a_path_it_keeps_its_links_and_cookies_there(db):
    job = db.insert(schedule="@daily")
    page = pgwake.web.app(db.dsn, authorize=lambda request: request.app is host)
    host = Starlette(routes=[Mount("/ops/my jobs", page)])
    client = Client(host)  # which sends the page no start-up, and uses a new event loop for each request

    for path in ("", "/jobs", "/jobs/1", "/jobs/1/edit", "/runs", "/upcoming", "/nowhere"):
        html = client.open(f"/ops/my%20jobs{path}").html
        addresses = [node[name] for name in ("href", "src", "action") for node in html.select(f"[{name}]")]
        assert addresses and all(address.startswith(("/ops/my%20jobs/", "#")) for address in addresses), path

    paused = client.open("/ops/my%20jobs/jobs/1").submit("#do-pause")
    assert not job.enabled and paused.text(".notes .good") == "Job 1 is paused."
    assert {cookie.path for cookie in client.cookies.jar} == {"/ops/my%20jobs"}


def test_a_change_must_come_from_the_pages_own_form(db, page, serve, monkeypatch):
    job = db.insert(schedule="@daily")
    before = everything(db)
    form = page.open("/jobs/1").fields("#do-pause")
    anothers_form = serve().open("/jobs/1").fields("#do-pause")

    for path in CHANGES:
        for data, headers in [
            ({}, {}),
            (anothers_form, {}),
            (form, {"Cookie": "pgwake_form_key="}),
            (form, {"Sec-Fetch-Site": "cross-site"}),
            (form, {"Sec-Fetch-Site": "same-site"}),
            (form, {"Origin": "http://testserver:8000"}),
            (form, {"Origin": "null"}),
        ]:
            assert page.post(path, data=data, headers=headers).status_code == 403, (path, headers)
        page.get(path, params=form)
    assert page.post("/jobs/1/pause", content=b"form_key=%ff").status_code == 400
    monkeypatch.setattr(guard, "LARGEST_FORM", 1000)
    assert page.post("/jobs/1/pause", data=form | {"more": "x" * 1000}).status_code == 413
    assert everything(db) == before

    page.post("/jobs/1/pause", data=form, headers={"Origin": "http://testserver"})
    assert not job.enabled


def test_read_only_or_a_reading_role_hides_the_buttons_and_refuses_the_requests(db, serve, member):
    fail(db, name="report"), fail(db), fail(db, "another error"), open_gate(db)
    db.execute("update wake.settings set paused = true")
    before = everything(db)

    for page in (serve(read_only=True), serve(member("read").dsn)):
        for path in (
            "/",
            "/jobs",
            "/jobs/1",
            "/jobs/4",
            "/jobs/1/events",
            "/jobs?problem=failing",
            "/runs",
            "/upcoming",
        ):
            screen = page.open(path)
            assert screen.status == 200 and not screen.texts("main .note.caution:not(#paused)"), path
            assert "read-only" in screen.text("header") and not screen.html.select("[method=post], main .button"), path
        assert {page.change(path, command="select 2").status for path in CHANGES} == {403}
        assert {
            page.open(path).status for path in ("/jobs/new", "/jobs/1/edit", "/jobs/1/delete", "/jobs/4/reject")
        } == {403}
    assert everything(db) == before


def test_a_writer_changes_only_its_own_jobs_and_a_stranger_sees_none(db, serve, member, role):
    db.insert(name="theirs", schedule="@daily")
    writer = member("write")
    page, before = serve(writer.dsn), everything(db)

    theirs = page.open("/jobs/1")
    assert "Only its owner" in theirs.text() and not theirs.html.select("main :is(form, .button)")
    for action in ("run", "pause", "delete", "edit"):
        refused = page.change(f"/jobs/1/{action}", command="select 2")
        assert refused.status == 403 and "permission denied for a job owned by" in refused.text("#refusal")
    assert everything(db) == before

    page.open("/jobs/new").submit(name="mine", schedule="@daily", command="select 1").submit("#do-pause")
    assert db.rows("select owner, enabled from wake.jobs where name = 'mine'") == [(writer.role, False)]

    stranger = serve(db.dsn_for(role())).open("/jobs")
    assert stranger.status == 403 and "wake.grant_access" in stranger.text() and "theirs" not in stranger.text()


def test_a_writer_mends_only_its_own_share_of_a_cause(db, clock, serve, member):
    writer = member("write")
    mine, theirs = fail(db, name="mine", owner=writer.role), fail(db, name='their "job"')
    fail(db, "another error"), open_gate(db)
    db.execute("update wake.settings set paused = true")
    page = serve(writer.dsn)

    overview = page.open("/")

    assert overview.texts("main form") == ["Try all 2 again"] and not overview.html.select("#gates .button")
    good, warning = overview.submit().messages
    assert good == "1 job will be tried again, in turn."
    assert warning.startswith('1 job could not be, such as job "their "job"": permission denied')
    assert mine._phase == "requeued" and theirs._phase is None

    for job, form in ((2, "#do-retry"), (2, "#do-dismiss"), (4, "#answers form")):
        owners = serve().open(f"/jobs/{job}")
        refused = page.change(owners.html.select_one(form)["action"], expects=owners.fields(form)["expects"])
        assert refused.status == 403, form
    assert "ermission denied" in page.change("/resume").messages[0] and db.value("select paused from wake.settings")


def test_users_text_stays_text_on_every_screen_under_a_strict_policy(db, page):
    text = """"'></textarea></title><x-mark name="form_key" value="">{{7*7}}%s 日本 שלום"""
    db.execute("insert into wake.blackouts values (%s, '2027-01-05', null, %s)", text, text)
    values = {"kind": text, "command": text, "queue": text, "args": {text: text}, "source": text, "max_retries": 0}
    db.insert(name=text, schedule="@hourly", skip_during=[text], **values)
    db.insert(name=f"step {text}", after=[text])
    db.execute("select wake.requeue(1)")
    [run] = db.scan(runner=text, kinds=[text], queues=[text])
    db.finish(run, text, text)
    drain(db)
    open_gate(db, f"gate {text}")
    db.insert(name=f"parent {text}", command=f"select wake.spawn($$select $x${text}$x$::int$$, max_retries => 0)")
    settle(db)
    db.insert(name=f"waiting {text}", after=[f"gate {text}"])
    db.execute("select wake.requeue(1)")

    paths = ["/", "/jobs", "/runs", "/runs/1", "/upcoming", *(f"/jobs/{job}" for job in range(1, 7))]
    paths += [f"/jobs/1/{more}" for more in ("edit", "cancel", "delete", "backfill", "events")]
    paths += ["/jobs/2/run", "/jobs/3/reject", "/jobs?flow=1", "/jobs?parent=4", "/jobs?problem=failing"]
    paths += [
        f"/jobs?{httpx.QueryParams(q=text, queue=text)}",
        *page.open("/upcoming").links("#blackouts td:first-child .name"),
    ]
    screens = [page.open(path) for path in paths]
    screens += [page.change("/jobs/new/preview", schedule=text), page.change("/jobs/1/delete")]
    screens += [page.open("/jobs/new").submit(schedule=text, name=text), page.change("/jobs/2/delete")]
    db.execute("insert into wake.queues (name, paused) values (%s, true)", text)
    screens += [page.open(path) for path in ("/jobs/2", "/upcoming", "/jobs/1", "/")]
    screens += [screens[-1].submit('[action="/resume-queue"]')]

    for screen in screens:
        assert "x-mark" in screen.response.text and not screen.html.select("x-mark"), screen.response.url
        assert '\\"' not in " ".join(screen.texts("p, li, .refusal")), screen.response.url
        assert not screen.html.select("[style], style, script:not([src])")
        policy = screen.response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy and "frame-ancestors 'none'" in policy
    assert screens[5].text("h1") == text
    assert screens[-1].messages == [f"The queue {text} is resumed."]
