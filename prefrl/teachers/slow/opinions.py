"""The answers of a run, indexed so that no request takes longer as their number grows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count
from typing import Any

from prefrl.feedback.answers import Answer
from prefrl.teachers.slow.clips import key_of

_FORGOTTEN_AFTER = 20
"""A query is shown again only once its author has answered this many others."""


class Opinions:
    """Keeps track of the answers, and of the queries that need another.

    A share `overlap` of the queries goes to a second author, and a share `repeat` to the same author once more.
    """

    def __init__(self, answers: Iterable[Answer], overlap: float = 0.0, repeat: float = 0.0) -> None:
        self._overlap, self._repeat = overlap, repeat
        self.by_key: dict[str, list[Answer]] = {}
        self.by_author: dict[str, dict[tuple[str, bool], Answer]] = defaultdict(dict)
        """Each author's answers, oldest first, by their query's key and whether they are repeats."""
        self._seconds: dict[str, dict[str, None]] = defaultdict(dict)
        self._repeats: dict[str, dict[str, int]] = defaultdict(dict)
        self._counts: Counter[str] = Counter()
        for answer in answers:
            self.add(answer)

    def add(self, answer: Answer) -> None:
        key = key_of(answer.id)
        self.by_author[answer.author][key, answer.repeat] = answer
        self._replace(key, [*self.by_key.get(key, ()), answer])

    def remove(self, answer: Answer) -> None:
        key = key_of(answer.id)
        del self.by_author[answer.author][key, answer.repeat]
        self._replace(key, [x for x in self.by_key[key] if x is not answer])

    def of(self, author: str) -> dict[tuple[str, bool], Answer]:
        return self.by_author.get(author, {})

    def second_opinions(self, author: str) -> Iterator[str]:
        """Yields the keys of the queries that one other person has answered, and that want a second."""
        return (key for other, keys in self._seconds.items() if other != author for key in keys)

    def repeats(self, author: str) -> Iterator[str]:
        """Yields the keys of the queries that are due to be shown to `author` again."""
        for key, answered in self._repeats.get(author, {}).items():
            if len(self.of(author)) < answered + _FORGOTTEN_AFTER:
                return
            yield key

    def wants_more(self, key: str) -> bool:
        return any(key in self._seconds[x.author] or key in self._repeats[x.author] for x in self.by_key[key])

    def give_up(self, key: str) -> None:
        """Stops offering this query for a second opinion or a repeat."""
        for answer in self.by_key.get(key, ()):
            self._seconds[answer.author].pop(key, None)
            self._repeats[answer.author].pop(key, None)

    def captions(self, names: Mapping[str, str]) -> dict[str, str]:
        """Returns what each author of an answer is called. People who share a name are numbered."""
        captions: dict[str, str] = {}
        for author in filter(self.of, self.by_author):
            name = names.get(author, author)
            numbered = chain([name], (f"{name} #{number}" for number in count(2)))
            captions[author] = next(x for x in numbered if x not in captions.values())
        return captions

    def figures(self, names: Mapping[str, str]) -> dict[str, Any]:
        """Returns who gave how many answers, and how often they agree with others and with themselves."""
        counts = self._counts
        return {
            "authors": {caption: len(self.of(author)) for author, caption in self.captions(names).items()},
            "answered_twice": counts["twice"],
            "agreement": counts["agreed"] / counts["twice"] if counts["twice"] else None,
            "repeated": counts["repeated"],
            "self_agreement": counts["consistent"] / counts["repeated"] if counts["repeated"] else None,
        }

    def _replace(self, key: str, answers: list[Answer]) -> None:
        self.give_up(key)
        self._counts.subtract(_agreement(self.by_key.pop(key, [])))
        if not answers:
            return
        self.by_key[key] = answers
        self._counts.update(_agreement(answers))
        author = answers[0].author
        # The key is a hash, so its digits decide the same way after a restart.
        if {x.author for x in answers} == {author} and int(key[:8], 16) < self._overlap * 16**8:
            self._seconds[author][key] = None
        if not any(x.repeat for x in answers) and int(key[8:16], 16) < self._repeat * 16**8:
            self._repeats[author][key] = len(self.of(author))


def describe_agreement(figures: Mapping[str, Any]) -> list[str]:
    """Returns a sentence for each kind of agreement that `Opinions.figures` has measured."""
    lines = []
    if pairs := figures["repeated"]:
        lines.append(f"The teacher agreed with itself on {figures['self_agreement']:.0%} of {pairs} repeated queries.")
    if pairs := figures["answered_twice"]:
        lines.append(f"Two people agreed on {figures['agreement']:.0%} of the {pairs} queries that both answered.")
    return lines


def _agreement(answers: list[Answer]) -> dict[str, int]:
    """Returns what the answers to one query add to the counts. Skips are left out."""
    first, again = ({x.author: x.marks for x in answers if x.marks is not None and x.repeat == r} for r in (0, 1))
    repeated = [first[author] == again[author] for author in first.keys() & again.keys()]
    twice = len(first) > 1
    agreed = twice and len(set(first.values())) == 1
    return {"twice": twice, "agreed": agreed, "repeated": len(repeated), "consistent": sum(repeated)}
