"""How a model's reply is read. A reply that could mean two things has no verdict, as asking again costs little."""

import re

P_A = {"a": 1.0, "b": 0.0, "tie": 0.5, "unsure": None}
"""By verdict, the probability that A is better."""

_WORD = r"(?:(?:clip|conversation|option) )?(a|b|tie|unsure)(?: is (?:the )?better(?: one| clip| conversation)?)?"
_STATED = rf"\b(?:answer|verdict|choice|winner)(?: is ?:?| ?[:=])\s*(?:a (?=tie))?{_WORD}"
_MARKED = re.compile(
    rf"(?:\\boxed\{{(?:\\text\w*\{{)?|<(?:answer|verdict)>|\[\[)\s*(?:answer: ?)?{_WORD}[\s.]*(?:\}}|</|\]\])"
)
_LINE = re.compile(rf"^(?:final )?{_STATED}[ .!]*$", re.MULTILINE)
_CLOSING = re.compile(rf"{_STATED}[\s.!]*\Z")
_SENTENCE = re.compile(r"(?:\A|[\n.] ?)(?:(?:so|therefore|overall),? )?(?:clip |conversation )?(a|b) is better[.!]*\Z")
_ALONE = re.compile(rf"{_WORD}[.!]*")
_DECORATION = re.compile(r"```\w*|[*_`\"'#$(){}]")
_ENDS = 2_000
"""Of a longer reply, only so many characters at each end are read."""


def read_verdict(reply: str) -> str | None:
    """Returns the explicit verdict of a finished reply, as a key of `P_A`."""
    text = reply.lower().rpartition("</think>")[2].partition("<think>")[0]
    text = text if len(text) <= 2 * _ENDS else f"{text[:_ENDS]} ... {text[-_ENDS:]}"
    lines = list(filter(None, (" ".join(line.split()) for line in _DECORATION.sub("", text).splitlines())))
    plain = "\n".join(lines)
    if len({found[1] for found in map(_LINE.match, lines[-2:]) if found}) > 1:  # It repeats the lines to choose from.
        return None
    if found := _ALONE.fullmatch(plain) or _CLOSING.search(plain):
        return found[1]
    bare = text.replace("*", "")
    stated = [*_MARKED.finditer(bare), *_SENTENCE.finditer(plain), *filter(None, [_LINE.match(plain)])]
    if len(named := {x[1] for x in stated} | set(_LINE.findall(plain))) != 1 or not stated:
        return None
    # Whatever follows a verdict and names another may be taking it back.
    verdict, after = named.pop(), min((x.string[x.end() :] for x in stated), key=len)
    return None if set(re.findall(r"\b(?:a|b|tie|unsure)\b", after)) - {verdict} else verdict
