"""Takes known secrets out of text that others will read."""

import re
from collections.abc import Iterable
from html.entities import codepoint2name

_COMMON = re.compile(r"(?s).{0,5}|[A-Z]?[a-z]{1,14}|[0-9.]{1,9}")
_INTRODUCED = r"""(?i:password|passwd|pwd|secret|token|bearer)(?:["']?\s*[:=]\s*["']?| is ["']?| ["']|(?<=earer) )"""


def is_trivial(secret: str, names: Iterable[str] = ()) -> bool:
    """Whether a text may hold it by chance: it is short, a word, a number, or part of one of these names."""
    return bool(_COMMON.fullmatch(secret)) or any(secret in name for name in names)


def mask(text: str, secrets: Iterable[str], names: Iterable[str] = ()) -> str:
    """A trivial secret is masked only where the text says that it is one. A gap anywhere else would give it away."""
    for secret in sorted(secrets, key=len, reverse=True):
        if not is_trivial(secret, names):
            text = text.replace(secret, "***")
        elif secret:
            text = re.sub(rf"({_INTRODUCED}){re.escape(secret)}(?!\w)", r"\1***", text)
    return text


def in_any_escaping(secret: str) -> re.Pattern[str]:
    """Matches a secret as a server may repeat it: plain, or escaped for JSON, a URL or HTML, even twice over."""
    return re.compile("".join(map(_forms_of, secret)))


def _forms_of(char: str) -> str:
    code = ord(char)
    units = char.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = [
        "".join(f"%(?:25){{0,2}}{byte:02x}" for byte in char.encode(errors="surrogateescape")),
        "".join(rf"\\{{1,4}}u{unit}" for unit in units),
        rf"\\{{1,4}}x{code:02x}",
        f"&(?:amp;)?(?:#0{{0,4}}{code}|#x0{{0,4}}{code:x}|{_ENTITIES.get(char) or codepoint2name.get(code, '#')});",
    ]
    plain = re.escape(char) if char.isalnum() else rf"\\{{0,7}}{re.escape(char)}"
    return f"(?:(?i:{'|'.join(escapes)})|{plain}{_ALSO.get(char, '')})"


_ENTITIES = {"'": "apos", "/": "sol", "+": "plus", "=": "equals"}
_ALSO = {" ": r"|\+", "+": "| "}  # a form's encoding of a space, which a server may also have undone
