"""The CLI and the page read public views wherever one serves. These are the internal names that they still need."""

import ast
import re
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "runner/pgwake"
FOLDERS = ["cli", "client", "dev", "importing", "testing", "web"]
INTERNAL_NAME = re.compile(r"\bwake\._\w+|(?<=\W)_[a-z]\w*")  # a routine, table or view; or a hidden column

ALLOWED = {
    "wake._awaited": "No view says whether the occurrence or the pass that was under way has ended, and how.",
    "wake._backfill_progress": "Only the prose of wake.why gives a backfill's counts.",
    "wake._backfills": "No view has a backfill's slots, or tells it from the one that replaced it.",
    "wake._backlogs": "wake.due lists every due job, and leaves out those that a pause or a limit holds back.",
    "wake._blackouts": "wake.blackouts does not say when a blackout with no end is over.",
    "wake._coming": "wake.upcoming has a row for each start of each job, which is too slow with a million jobs.",
    "wake._first_slots": "wake.next_slots knows nothing of a job's dates, calendars and phase.",
    "wake._pass_steps": "Cancelling a pass or a waiting step changes nothing that wake.jobs or wake.flow shows yet.",
    "wake._has_work_to_cancel": "wake.job_status does not show a held pass, a backfill or a request for later.",
    "wake._in_words": "wake.describe raises for a schedule that bypassed the triggers, which would fail a whole list.",
    "wake._is_live": "wake.runners does not say how long each runner may be silent.",
    "wake._is_stranded": "Counting finished one-offs through wake.job_status takes several times as long.",
    "wake._job_id": "No public function turns a name or an id into an id.",
    "wake._may_edit": "No public function says whose jobs a role may edit.",
    "wake._may_have_state": "It spares wake.job_status most of a million jobs when the list is filtered by state.",
    "wake._recurs": "A step recurs if its root does, and no public column says so.",
    "wake._try_slot": "wake.next_slot raises for a zone that bypassed the triggers, which would fail the timeline.",
    "wake._worker": "No view says whether wake.work can run a job.",
    "wake._yoyo_version": "Its comment is the only record of which version's functions are loaded.",
    "_flow": "No public column marks the root of a flow.",
    "_kept_for": "The index on the end of a run is partial, so a query must repeat its condition.",
    "_written_in": "Every update sets it, so it is left out when a row is compared with its former self.",
}


def internal_names(source):
    """Those in a module's strings, which is where its SQL is."""
    constants = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    return {name for text in constants if isinstance(text, str) for name in INTERNAL_NAME.findall(text)}


def test_the_cli_and_the_page_use_exactly_the_listed_internal_names():
    files = [file for folder in FOLDERS for file in (PACKAGE / folder).rglob("*.py")]
    used = {name for file in files for name in internal_names(file.read_text(encoding="utf-8"))}

    assert used == ALLOWED.keys()


def test_internal_routines_and_hidden_columns_are_noticed_but_private_python_names_are_not():
    source = """_QUERY = f"select wake._state(j), j._run_id, {_columns} from wake.jobs j where _retry_at is null" """

    assert internal_names(source) == {"wake._state", "_run_id", "_retry_at"}
