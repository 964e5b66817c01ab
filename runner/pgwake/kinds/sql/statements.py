"""Splits a SQL script into statements, by the lexical rules of PostgreSQL. It does not parse them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Every character beyond ASCII is a letter. Writing those as a range would add 25 ms to each start of a runner.
_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f])"
_ESCAPED = r"'(?:[^'\\]++|\\.|''|'[ \t]*+[\r\n]\s*+')*+'?"
_TOKEN = rf"""
    (?P<comment> --[^\r\n]* | /\* )
  | (?P<dollar> \$ (?:{_LETTER}(?:[A-Za-z_0-9]++|{_LETTER})*+)? \$ )
  | [eE]{_ESCAPED} | %s | "(?:[^"]++|"{{2}})*+"?
  | (?P<word> {_LETTER}(?:[A-Za-z_0-9$]++|{_LETTER})*+ )
  | \S
"""
_TOKENS = {
    True: re.compile(_TOKEN % "'(?:[^']++|'')*+'?", re.VERBOSE | re.DOTALL | re.ASCII),
    False: re.compile(_TOKEN % _ESCAPED, re.VERBOSE | re.DOTALL | re.ASCII),
}
_SAFE_TO_REPEAT = ("set", "reset", "show", "discard", "lock", "savepoint", "release", "checkpoint", "refresh")
_COMMENT_MARKS = re.compile(r"/\*|\*/")


class Statement(NamedTuple):
    text: str
    head: tuple[str, ...]
    """Its first four tokens, with words in lower case."""

    @property
    def controls_transaction(self) -> bool:
        first = self.head[0]
        if first == "rollback":
            return "to" not in self.head[1:3]
        return first in ("begin", "start", "commit", "end", "abort") or self.head[:2] == ("prepare", "transaction")

    @property
    def is_maintenance(self) -> bool:
        """It changes no row, and leaves nothing in its session."""
        is_about_index = self.head[0] in ("create", "drop", "alter") and "index" in self.head[1:3]
        return is_about_index or self.head[0] in ("vacuum", "analyze", "analyse", "reindex", "cluster", "repack")

    @property
    def may_write_rows(self) -> bool:
        """Running it a second time might then change data again."""
        if self.head[0] == "select":
            return bool(re.search(r"\(|\binto\b", self.text, re.IGNORECASE))
        return not (self.is_maintenance or self.controls_transaction or self.head[0] in _SAFE_TO_REPEAT)


def tokens(script: str, standard_strings: bool) -> Iterator[tuple[str, int, int]]:
    """Each token with its start and end. A word comes in lower case, and anything else as its first character."""
    search = _TOKENS[standard_strings].search
    position = 0
    while match := search(script, position):
        token, position = match[0], match.end()
        if token == "/*":
            depth = 1
            while depth and (mark := _COMMENT_MARKS.search(script, position)):
                depth += 1 if mark[0] == "/*" else -1
                position = mark.end()
            if depth:  # unterminated: pass it on, for the server to complain of
                yield token, match.start(), len(script)
                return
        elif match.lastgroup == "dollar":
            closing = script.find(token, position)
            position = len(script) if closing < 0 else closing + len(token)
        if match.lastgroup != "comment":
            yield token.lower() if match.lastgroup == "word" else token[0], match.start(), position


def split(script: str, standard_strings: bool = True) -> list[Statement]:
    statements = []
    head: list[str] = []
    start = parentheses = 0
    in_body = False  # of a function written BEGIN ATOMIC ... END, whose semicolons end nothing
    previous = ""
    for token, token_start, _ in tokens(script, standard_strings):
        if token == ";" and parentheses <= 0 and not in_body:
            if head:
                statements.append(Statement(script[start:token_start], tuple(head)))
            head, parentheses = [], 0
            continue
        if not head:
            start = token_start
        if len(head) < 4:
            head.append(token)
        parentheses += (token == "(") - (token == ")")
        if (previous, token) == ("begin", "atomic") and head[0] == "create" and parentheses == 0:
            in_body = "function" in head or "procedure" in head
        elif token == "end" and previous in (";", "atomic"):
            in_body = False
        previous = token
    if head:
        statements.append(Statement(script[start:], tuple(head)))
    return statements
