"""Finds the secrets in what is about to be imported, since every role with read access sees a job's command and args.

A secret is known by its name or by its place. No function here returns its value.
"""

import re
from typing import NamedTuple

# These are matched against a name in capitals, with an underscore between its words, and without a number at its end.
_SECRET_NAME = re.compile(
    r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|CREDENTIALS?|(API|ACCESS|PRIVATE|ENCRYPTION)_?KEY)(_|$)"
    r"|((?<!BY)(?<!COM)(?<!ASK)PASS|\B(?<!OLD)PWD|_PW|(?<!PUBLIC)(?<!SORT)_KEY)(_|$)|_AUTH$"
)
_TELLS_ABOUT_A_SECRET = re.compile(
    r"^NO_|(FILE|PATH|DIR|COMMAND|CMD|(?<!SECRET)_ID)$"
    r"|_(NAME|USER|URL|URI|ARN|TYPE|PREFIX|SIZE|LENGTH|LIMIT|COUNT|TTL|AGE|DAYS|ENV|FD|STDIN)$"
)
_PLAIN_VALUE = re.compile(r"(?i)|[01]|true|false|yes|no|on|off|null|(~|\.\.?|/(etc|home|root|run|var|srv|opt|usr))/\S*")
# The command gets the value from elsewhere: from a shell variable, from a program, or through SQL's format().
_REFERENCE = re.compile(r"""\\?["']?(\$[(A-Za-z_]|\$\{\w+(\}|:?\?)|`|%([0-9]+\$)?[sL]\b)""")

_WORD = r"""(?:\\?"[^"]{0,500}"?|'[^']{0,500}'?|[^\s"';&|]{0,500})"""
_NAME = r"[A-Za-z_][\w-]{0,99}"
_SAME_COMMAND = r"[^;&|]{0,500}?"
# Each of these holds a secret, whatever its name is.
_PLACES = {
    "the password in a URL": (
        rf"""(?:\b(?P<name>{_NAME})=["']?)?\b[a-z][\w+:]{{0,30}}://[^\s/:@\[]{{0,200}}:"""
        r"""(?![0-9]+[/?"',])(?P<value>[^\s"']{1,500})@"""
    ),
    "the value of an option": rf"(?<!\S)--(?:password|token|secret|api-key) +(?![-<>])(?P<value>{_WORD})",
    "the password after -p": rf"\b(?:mysql|mariadb)[\w-]{{0,20}}(?= ){_SAME_COMMAND} -p(?P<value>{_WORD})",
    "the password of sshpass": rf"\bsshpass +-p *(?P<value>{_WORD})",
    "the password of curl's user": rf"""\bcurl\b{_SAME_COMMAND} (?:-u *|--user +)["']?[^\s:]+:(?P<value>{_WORD})""",
    "the Authorization header": (
        r"""(?i:authorization\\?["']? *: *\\?["']?(?:(?:bearer|basic|token)\b *)?|^bearer +)(?P<value>[^\s"']*)"""
    ),
}
# These hold a secret if their name says so: NAME=value, an HTTP header, and a key of JSON.
_NAMED = (
    rf"(?<![\w-])(?:--)?(?P<name>{_NAME})=(?=(?P<value>{_WORD}))",
    r"""["'](?P<name>\w{1,50}-[\w-]{1,50}|(?i:apikey)): *(?=(?P<value>[^"']*))""",
    rf"""["](?P<name>{_NAME})\\?" *: *\\?"(?=(?P<value>[^"]*))""",
)

_SQL_TEXT = re.compile(r"(--.*)|'((?:[^']|'')*)'|\$\$([^';$]*)\$\$")
_SQL_PAIR = re.compile(rf"'({_NAME})' *, *'(?=[^']*[0-9])[^'\s]{{12,}}'")  # as in jsonb_build_object
_SQL_PASSWORD = re.compile(r"(?i)\bpassword\s+'[^']")


class Secret(NamedTuple):
    called: str
    """The name that it is given, or else words for its place."""
    is_variable: bool


def _is_secret(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).upper().rstrip("0123456789_")
    is_named_so = name == "KEY" or (_SECRET_NAME.search(words) and not _TELLS_ABOUT_A_SECRET.search(words))
    return bool(is_named_so and not _PLAIN_VALUE.fullmatch(value.strip("\\\"'")))


def _is_written_out(value: str) -> bool:
    """Whether the text is the value itself. Within single quotes, a shell expands nothing."""
    return bool(value.strip("\\\"'")) and (value.startswith("'$") or not _REFERENCE.match(value))


def in_command(text: str) -> list[Secret]:
    matches = [(match, place) for place, pattern in _PLACES.items() for match in re.finditer(pattern, text)]
    matches += [
        (match, match["name"])
        for pattern in _NAMED
        for match in re.finditer(pattern, text)
        if _is_secret(match["name"], match["value"])
    ]
    found, reached = [], 0
    for match, place in sorted(matches, key=lambda pair: pair[0].start("value")):
        # A part of a secret may look like a name, and must not be shown as one.
        if match.start("value") >= reached and _is_written_out(match["value"]):
            name = match.groupdict().get("name") or ""
            found.append(Secret(name or place, is_variable=name.isidentifier() and name.isupper()))
            reached = match.end("value")
    return list(dict.fromkeys(found))


def in_variable(name: str, value: str) -> bool:
    """cron expands nothing in a variable, so its value is always written out."""
    return _is_secret(name, value) or bool(in_command(value))


def in_sql(command: str) -> list[Secret]:
    """Only strings and comments are searched, since `set token = other` names a column."""
    texts = ["".join(parts).replace("''", "'") for parts in _SQL_TEXT.findall(command)]
    found = [secret for text in texts for secret in in_command(text)]
    found += [Secret(name, is_variable=False) for name in _SQL_PAIR.findall(command) if _is_secret(name, "a value")]
    if _SQL_PASSWORD.search(command):
        found.append(Secret("a password", is_variable=False))
    return list(dict.fromkeys(found))
