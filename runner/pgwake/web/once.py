"""A form does its work once, however often it is sent. The database remembers that, in the work's own transaction."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict

from pgwake.web.visit import Done, Page, Visit

_AGAIN = "That form was sent twice, and was carried out only once."


def carry_out(screen: Callable[[Visit], Page | Done], visit: Visit) -> Page | Done:
    """The same form with other values is new work, as when somebody goes back and changes it."""
    if not visit.form.get("once"):
        return screen(visit)
    sent = [visit.address.path, sorted(pair for pair in visit.form.items() if pair[0] != "form_key")]
    form = hashlib.sha256(json.dumps(sent).encode()).hexdigest()
    if earlier := visit.db.row("select wake._outcome_of_form(%(form)s) as outcome", form=form)["outcome"]:
        return Done(earlier["path"], earlier["message"], [*earlier["warnings"], _AGAIN])
    answer = screen(visit)
    if isinstance(answer, Done) and answer.message:
        outcome = json.dumps(asdict(answer), ensure_ascii=False)
        visit.db.execute("select wake._remember_form(%(form)s, %(outcome)s::jsonb)", form=form, outcome=outcome)
    return answer
