"""How a model's reply is read. A reply that could mean two things has no verdict, as asking again costs little."""

import re

from prefrl.core import Marks
from prefrl.feedback.kinds import Kind

UNSURE = "unsure"
_SIDES = {"a": "left", "b": "right", "tie": "tie"}

_WORD = r"(?:(?:clip|conversation|option) )?(a|b|tie|unsure)(?: is (?:the )?better(?: one| clip| conversation)?)?"
_STATED = rf"\b(?:answer|verdict|choice|winner)(?: is ?:?| ?[:=])\s*(?:a (?=tie))?{_WORD}"
_MARKED = re.compile(
    rf"(?:\\boxed\{{(?:\\text\w*\{{)?|<(?:answer|verdict)>|\[\[)\s*(?:answer: ?)?{_WORD}[\s.]*(?:\}}|</|\]\])"
)
_LINE = re.compile(rf"^(?:final )?{_STATED}[ .!]*$", re.MULTILINE)
_CLOSING = re.compile(rf"{_STATED}[\s.!]*\Z")
_SENTENCE = re.compile(r"(?:\A|[\n.] ?)(?:(?:so|therefore|overall),? )?(?:clip |conversation )?(a|b) is better[.!]*\Z")
_ANY_LINE = re.compile(r"\b(?:answer|verdict|ranking|rating)(?: is)? ?: ?([^:]+)$")
_WRAPPING = re.compile(r"\\boxed|</?answer>|(?<=answer:)\s+", re.IGNORECASE)
_ALONE = re.compile(rf"{_WORD}[.!]*")
_DECORATION = re.compile(r"```\w*|[*_`\"'#$(){}]")
_ENDS = 2_000
"""Only this many characters at each end of a long reply are read."""


def is_pairs(kind: Kind) -> bool:
    """Returns whether the kind is a plain pair, which has a prompt and a reader of verdicts to itself."""
    return kind.choices.keys() == {*_SIDES.values()}


def verdict_of(reply: str, kind: Kind) -> str | None:
    """Returns the explicit verdict of a finished reply. Whether it fits the query is for `marks_of` to say."""
    if is_pairs(kind):
        return read_verdict(reply)
    lines = _cleaned(_WRAPPING.sub(" ", reply))[1]
    stated = [found[1] for found in map(_ANY_LINE.search, lines[-2:]) if found]
    if len(lines) == 1 and not stated:
        stated = lines
    elif len(set(stated)) != 1 or not _ANY_LINE.search(lines[-1]):
        return None
    said, top = _squeezed(stated[0]), len(kind.choices)
    said = said[::-1].replace("<", ">") if "<" in said and ">" not in said else said
    for name, choice in kind.choices.items():
        endings = ("", choice.caption, f"-{choice.caption}", ".0", f"/{top}", f"out of {top}")
        ties = (name[::-1], "tie") if name == "A=B" else ()
        if said in map(_squeezed, (*(name + ending for ending in endings), *ties)):
            return name
    return said if said == UNSURE else said.upper()


def marks_of(verdict: str, kind: Kind, clips: int) -> Marks | None:
    """Returns a verdict's marks, or None if it is `UNSURE` or otherwise no answer of this kind."""
    return kind.read(_SIDES.get(verdict, "") if is_pairs(kind) else verdict, clips)


def _squeezed(text: str) -> str:
    return re.sub(r"\b(?:clip|conversation) |[\s\[\]]|[.!]+$", "", text.lower())


def _cleaned(reply: str) -> tuple[str, list[str]]:
    """Returns the reply without the model's thoughts, and its lines without their decoration."""
    text = reply.lower().rpartition("</think>")[2].partition("<think>")[0]
    text = text if len(text) <= 2 * _ENDS else f"{text[:_ENDS]} ... {text[-_ENDS:]}"
    return text, list(filter(None, (" ".join(line.split()) for line in _DECORATION.sub("", text).splitlines())))


def read_verdict(reply: str) -> str | None:
    """Returns the explicit verdict of a finished reply about a plain pair: a, b, tie or unsure."""
    text, lines = _cleaned(reply)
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
