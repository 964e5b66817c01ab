"""An alert sends the body that its args give, with its text in place of {text}."""

import json
from urllib.parse import parse_qs

import pytest

from support.alerts import check, make_alert

pytestmark = pytest.mark.usefixtures("clock")

AWKWARD = 'a "quote", \\1 \\& %s {text} & more=1 [link](https://example.com) \N{BOMB}'


def deliveries(db, clock):
    clock.advance("1 minute")
    check(db)
    return {run.command: run.args for run in db.sweep(kinds=["http", "shell"])}


def hook(db, name, **args):
    make_alert(db, name, kind="http", command=name, args=args, problems=["failing"])


def sent(db, clock, **args):
    """The args of a delivery, and the text that an alert with the usual body sends for the same news."""
    hook(db, "own", **args)
    hook(db, "usual")
    db.insert(name=AWKWARD, status="failed", last_error=AWKWARD)
    delivered = deliveries(db, clock)
    return delivered["own"], delivered["usual"]["body"]["text"]


def test_text_is_replaced_once_in_every_string_and_nothing_else_changes(db, clock):
    def body(text):
        return {"a": text, "{text}": [{"b": [f"{text}!{text}", "{other}"]}, 1, None, True, [], {}]}

    args, text = sent(db, clock, body=body("{text}"), method="PUT")

    assert args == {"body": body(text), "method": "PUT"}
    assert text.count("{text}") == 2 and "[link] (https" in text


@pytest.mark.parametrize(
    ("content_type", "body", "read"),
    [
        ("text/plain", "ops: {text}", lambda body: body),
        ("application/json", '{"content": "ops: {text}"}', lambda body: json.loads(body)["content"]),
        ("application/x-www-form-urlencoded", "to=1&m=ops:+{text}", lambda body: parse_qs(body)["m"][0]),
    ],
)
def test_in_a_body_that_is_one_string_the_text_is_escaped_for_its_content_type(db, clock, content_type, body, read):
    args, text = sent(db, clock, body=body, headers={"content-Type": content_type})

    assert read(args["body"]) == f"ops: {text}"


def test_a_body_of_null_is_the_usual_one(db, clock):
    args, _ = sent(db, clock, body=None)

    assert set(args["body"]) == {"text", "new", "resolved"}


def test_a_test_message_uses_the_alerts_own_body_or_standard_input(db, clock):
    hook(db, "hook", body={"content": "{text}"})
    make_alert(db, "mail", kind="shell", command="mail", args={"stdin": "Subject: jobs\n\n{text}"})
    db.execute("select wake.test_alert(name) from wake.jobs")

    delivered = {run.command: run.args for run in db.scan()}

    assert list(delivered["hook"]["body"]) == ["content"] and "test of" in delivered["hook"]["body"]["content"]
    assert delivered["mail"]["stdin"].startswith("Subject: jobs\n\npgwake, in database")


@pytest.mark.parametrize("letter", ["x", "&", "\N{BOMB}"])
def test_the_text_of_an_alerts_own_body_fits_discord_and_counts_what_it_leaves_out(db, clock, letter):
    hook(db, "discord", body={"content": "{text}"})
    for batch, causes in [("a", "rstuvwxyz"), ("b", "rstuvwxyz"), ("c", "z" * 9)]:
        db.execute("delete from wake.jobs where status = 'failed'")
        for number, cause in enumerate(causes):
            db.insert(name=f"{batch}{number}{letter * 490}", status="failed", last_error=cause + letter * 900)

        text = deliveries(db, clock)["discord"]["body"]["content"]

        assert len(text.encode()) <= 1800 and text.count("`") % 2 == 0
        assert f"and {9 - text.count(f'job `{batch}')} more" in text and f"job `{batch}0" in text
