"""What a teaching model replied, beside what it was shown."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from prefrl.core import PLACES, Marks, Messages, is_share
from prefrl.feedback.answers import Reply, read_replies
from prefrl.feedback.archive import Archive
from prefrl.feedback.kinds.kind import LETTERS
from prefrl.feedback.orders import order_of
from prefrl.teachers.slow.clips import Clips, key_of

_LABELLED, _OTHERS = 3, 2


@dataclass(frozen=True)
class Judgement:
    """One showing of a query. `strips` and `conversations` have its sides from A on, if they were kept."""

    replies: Sequence[Reply]
    """The reply and, if it had no verdict, the one that followed."""
    strips: Sequence[bytes]
    conversations: Sequence[Messages]
    outcome: str
    b_won: bool
    occasion: str
    """Why the query was shown once more. It is empty for the first showing."""


class Judgements:
    def __init__(self, archive: Archive) -> None:
        self.archive, self._clips = archive, Clips(archive.path.parent)
        self._showings: dict[str, dict[tuple[bool, bool], list[Reply]]] = defaultdict(lambda: defaultdict(list))
        for reply in read_replies(archive):
            self._showings[reply.id][reply.first_on_left, reply.repeat].append(reply)
        self._labels = archive.labels()

    def latest(self) -> list[Judgement]:
        """Returns the last few that became labels, the last skips, and the last that got no verdict."""
        decided = [x for x in self._showings if self._labels.get(x) is not None]
        skipped = [x for x in self._showings if self._labels.get(x, 0) is None]
        others = [x for x, showings in self._showings.items() if x not in self._labels and _lacks_verdict(showings)]
        chosen = (*decided[-_LABELLED:], *skipped[-_OTHERS:], *others[-_OTHERS:])
        return [judgement for query_id in chosen for judgement in self.of(query_id)]

    def of(self, query_id: str) -> list[Judgement]:
        """Returns each showing of a query. With `teacher.both_ways` it has two."""
        showings = list(self._showings.get(query_id, {}).values())
        return [self._judgement(replies, showings[0][0]) for replies in showings]

    def _judgement(self, replies: list[Reply], first: Reply) -> Judgement:
        query_id, step = replies[0].id, 1 if replies[0].first_on_left else -1
        strips = [self._clips.strip(key_of(query_id), side) for side in PLACES[::step]]
        query = self.archive.query(query_id)
        conversations = [said for side in (query.fragments[::step] if query else ()) if (said := side.messages)]
        label = (marks := self._labels.get(query_id)) and marks[::step]
        b_won = bool(label and len(label) == 2 and label[1] > label[0])
        if query_id not in self._labels:
            outcome = "It got no verdict, and spent no label."
        elif label is None:
            outcome = "It is a skip, which is not trained on."
        else:
            outcome = f"Its label is {_in_words(label)}."
        occasion = ""
        if replies[0] is not first:
            order = "the same" if replies[0].first_on_left == first.first_on_left else "reverse"
            occasion = f"The query above was shown again{' later' * replies[0].repeat}, in {order} order."
        kept = [x.read_bytes() for x in strips if x.is_file()]
        return Judgement(replies, kept, conversations, outcome, b_won, occasion)


def _in_words(marks: Marks) -> str:
    if not is_share(marks):
        return order_of(marks, LETTERS) if marks[1:] else f"the mark {marks[0]:.3g}"
    return "a tie" if marks[0] == 0.5 else f"for {'AB'[marks[0] < 0.5]}{', by a little' * (0 not in marks)}"


def _lacks_verdict(showings: dict[tuple[bool, bool], list[Reply]]) -> bool:
    return any(not replies[-1].readable for replies in showings.values())
