"""Making users' text safe to print, since a terminal takes a control character as a command."""

import re

# The control characters, the other ways to end a line, and those that change the direction of the text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escaped(text: str, keep: str = "") -> str:
    """Replace each control character, other than those in `keep`, with its Python escape sequence."""
    return _CONTROLS.sub(lambda found: found[0] if found[0] in keep else repr(found[0])[1:-1], text)
