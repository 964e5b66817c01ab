"""Refuses a crontab that holds secrets, and says how its jobs can get each of them instead."""

from pgwake.errors import Error
from pgwake.importing import secrets
from pgwake.importing.crontab_file import Crontab
from pgwake.kinds.shell import is_inherited

_MOST_NAMED = 20


def _advice(secret: secrets.Secret, value: str) -> str:
    name = secret.called
    if name == "PGPASSWORD":
        return (
            "Put the value of PGPASSWORD in a password file: ~/.pgpass of the runner's user, or a file that PGPASSFILE "
            "names in the crontab. A job never gets the runner's PG* variables."
        )
    if not secret.is_variable:
        return (
            "Keep a secret of a command in a file that only the runner's user can read, and write $(cat FILE) in its "
            "place, outside single quotes."
        )
    if is_inherited(name, value):
        return f"Set {name} in the environment of `pgwake run`, which shell jobs inherit."
    return (
        f"A job never gets the runner's {name}, so keep its value in a file that only the runner's user can read, and "
        f'start the command with: export {name}="$(cat FILE)";'
    )


def refuse(crontab: Crontab) -> None:
    found = []
    for line, name, text in crontab.texts:
        if name is None:
            found += [(line, secret, text) for secret in secrets.in_command(text)]
        elif secrets.in_variable(name, text):
            found.append((line, secrets.Secret(name[:100], is_variable=True), text))
    if found:
        shown = found[:_MOST_NAMED]
        places = ", ".join(f"{secret.called} (line {line})" for line, secret, _ in shown)
        others = f", and {len(found) - len(shown)} more" if len(found) > len(shown) else ""
        advice = " ".join(dict.fromkeys(_advice(secret, text) for _, secret, text in shown))
        raise Error(f"every role with read access would see these secrets: {places}{others}. Take them out. {advice}")
