"""pgwake's runner uses only what docs/protocol.md offers to any runner, so it keeps working across an upgrade."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
NAME = r"(?<![\w.])wake\.(\w+)"
# These stand in messages, which tell a person what to run.
ADVICE = {"grant_access", "claim_copy", "problems"}


def used_in(*folders):
    files = [file for folder in folders for file in (ROOT / "runner/pgwake" / folder).rglob("*.py")]
    return {name for file in files for name in re.findall(NAME, file.read_text(encoding="utf-8"))} - ADVICE


def test_the_runner_and_the_kinds_name_only_what_the_protocol_documents():
    documented = set(re.findall(NAME, (ROOT / "docs/protocol.md").read_text(encoding="utf-8")))
    used = used_in("runner", "kinds", "database")

    assert {"scan", "succeed"} <= used
    assert used - documented == set()
    assert [name for name in documented if name.startswith("_")] == []
    assert used_in("install") - documented != set()  # the test would notice
