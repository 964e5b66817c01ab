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
    "wake._blockers": "Only the prose of wake.problems names the paused job that blocks a step.",
    "wake._can_be_retried": "No public function says beforehand which jobs wake.retry would take.",
    "wake._causes": "wake.problems has a row for each job, and wake.failures groups only failures.",
    "wake._coming": "wake.upcoming has a row for each start of each job, which is too slow with a million jobs.",
    "wake._count_states": "Counting a million jobs through wake.job_status is too slow.",
    "wake._first_slots": "wake.next_slots knows nothing of a job's dates, calendars and phase.",
    "wake._gates": "No view lists the open gates without reading every job.",
    "wake._hold_up": "Only the prose of wake.why says what in its queue holds a job back.",
    "wake._in_words": "wake.describe raises for a schedule that bypassed the triggers, which would fail a whole list.",
    "wake._is_batch_job": "No public column marks a batch job.",
    "wake._is_failing": "wake.failures reads every job, and wake.job_status has no such state.",
    "wake._is_live": "wake.runners does not say how long each runner may be silent.",
    "wake._is_open_gate": "wake.job_status is too slow to filter by, and does not have a gate's slot.",
    "wake._is_stranded": "Counting finished one-offs through wake.job_status takes several times as long.",
    "wake._job_id": "No public function turns a name or an id into an id.",
    "wake._kinds_and_queues": "Listing them from wake.jobs would read every job.",
    "wake._may_edit": "No public function says whose jobs a role may edit.",
    "wake._may_have_state": "It spares wake.job_status most of a million jobs when the list is filtered by state.",
    "wake._outcome_of_form": "Only the page has forms, so what they have done is not public.",
    "wake._overridden_parents": "No public function says which outcomes a requeue of a step would override.",
    "wake._pass_of": "wake.flow does not give the slot of its pass.",
    "wake._pass_step": "No view leads from a child to its parent.",
    "wake._pass_steps": "Cancelling a pass or a waiting step changes nothing that wake.jobs or wake.flow shows yet.",
    "wake._past_slots": "wake.backfill counts its slots only as it starts them.",
    "wake._problem_in_words": "wake.problems has a problem's code, and no short words for many jobs.",
    "wake._recurs": "A step recurs if its root does, and no public column says so.",
    "wake._remember_form": "Only the page has forms, so what they have done is not public.",
    "wake._retry_all": "With wake.retry, one refused job would stop the others, and each step would read its flow.",
    "wake._say_what_holds": "Retrying in bulk is silent, so the CLI asks apart whether those jobs will run.",
    "wake._shown_state": "wake.job_status calls a job waiting although it is failing, skipped or held.",
    "wake._slot_to_offer": "No public function says beforehand which slot wake.retry would do.",
    "wake._source_of_slots": "A step's slots are in the zone of its root, which no public column names.",
    "wake._steps_after": "wake.flow works out the state of every step, which a timeline does not need.",
    "wake._stopped_by": "wake.upcoming leaves out the slots that a blackout stops.",
    "wake._try_slot": "wake.next_slot raises for a zone that bypassed the triggers, which would fail the timeline.",
    "wake._walk_of": "Only the prose of wake.why gives a batch job's rows, its rate and what holds it.",
    "wake._when": "No public function writes a slot in the same words as wake.why.",
    "wake._why": "wake.why is one paragraph, and the page shows its trouble, its words and its fix apart.",
    "wake._work_to_cancel": "No view says what wake.cancel would end, which a confirmation must hold to.",
    "wake._worker": "No view says whether wake.work can run a job.",
    "wake._yoyo_version": "Its comment is the only record of which version's functions are loaded.",
    "_flow": "No public column marks the root of a flow.",
    "_has_signed_off": "wake.runners keeps a runner that has signed off, and no public column marks it.",
    "_is_long": "It spares the page a look for the children of a job that can have none.",
    "_kept_for": "The index on the end of a run is partial, so a query must repeat its condition.",
    "_occurrence": "No public column has the slot for which a gate is open.",
    "_phase": "wake.job_status does not say whether a batch job's hold still applies.",
    "_retry_at": "No public column says when an open gate gives up.",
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
