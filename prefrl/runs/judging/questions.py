"""Chooses the questions of a judging, and reads its answers as games."""

import math
import uuid
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations

import numpy as np

from prefrl.core import Marks, Query, is_share
from prefrl.runs.judging.clips import Clips
from prefrl.runs.judging.ratings import Game, most_telling, odds_of_a_pattern, win_chances
from prefrl.runs.judging.stored import Question

Labels = Mapping[str, Marks | None]
"""The marks of each query that has been answered, by its id."""

_CONSISTENCY = 0.85
"""The share of clear pairs that an attentive teacher is taken to answer alike twice. One who guesses has a half."""
_DOUBTFUL = 1 / 30, 8.0
"""Pairs are repeated while the odds that the teacher is attentive lie between these. Most teachers are."""


class Questions:
    def __init__(self, asked: list[Question], clips: Clips, learned: np.ndarray, size: int, seed: int) -> None:
        """`learned` has the (policies, starts) learned returns of the clips. A query has `size` clips."""
        self.asked, self.clips, self.learned, self._size, self._seed = asked, clips, learned, size, seed
        gaps, policies = learned[:, None] - learned, len(learned)
        self._usual_gap = math.sqrt(np.square(gaps).mean() * policies / (policies - 1)) or 1.0
        self._leads = gaps / self._usual_gap
        self._alike = np.array(
            [[[a.public == b.public for a, b in zip(x, y, strict=True)] for y in clips] for x in clips]
        )

    def games(self, labels: Labels) -> list[Game]:
        """Returns a game for each pair that the answers compare. A question that was asked again counts once."""
        return [game for x in self.asked if not x.repeats for game in self._games(x, labels)]

    def chances(self, labels: Labels) -> np.ndarray:
        return win_chances(self.games(labels), self._leads, self._alike)

    def attentive_odds(self, labels: Labels) -> float:
        """Returns the odds that the teacher judges rather than guesses.

        A pattern in the answers speaks for that. The lack of one says nothing, since the policies may be equally good
        and the reward blind. Then only the repeated questions tell.
        """
        firsts, odds = {x.ids[0]: x for x in self.asked}, max(odds_of_a_pattern(self.games(labels), len(self.clips)), 1)
        for again in self.asked:
            both = [self._outcomes(x, labels) for x in (again, firsts.get(again.repeats or "")) if x]
            for pair in both[0].keys() & both[1].keys() if both[1:] else ():
                odds *= 2 * (_CONSISTENCY if both[0][pair] == both[1][pair] else 1 - _CONSISTENCY)
        return odds

    def fresh(self, labels: Labels, awaited: Collection[str]) -> list[Query]:
        """Adds the question that should tell most, and returns its queries. There are none once all have been asked."""
        rng, unasked = np.random.default_rng([self._seed, len(self.asked)]), ~self._alike
        for question in self.asked:
            if question.start < unasked.shape[2]:
                unasked[np.ix_(question.policies, question.policies, [question.start])] = False
        if not (offered := [(a, b) for a, b in combinations(range(len(unasked)), 2) if unasked[a, b].any()]):
            return []
        unanswered = [self._game(x, 0, 1) for x in self.asked if x.ids[0] in awaited]
        pair = most_telling(offered, self.games(labels), unanswered, self._leads)
        shown, start = list(pair), int(rng.choice(np.flatnonzero(unasked[pair])))
        for other in rng.permutation(len(unasked)).tolist():
            if len(shown) < self._size and not self._alike[other, shown, start].any():
                shown.append(other)
        return self._add(start, rng.permutation(shown).tolist())

    def repeated(self, labels: Labels) -> list[Query]:
        """Adds the clearest question once more, reversed, unless it is known by now whether the teacher guesses."""
        done = {question.repeats for question in self.asked}
        left = [x for x in self.asked if not x.repeats and x.ids[0] not in done and self._outcomes(x, labels)]
        left = [x for x in left if self._has_same_clips(x)]
        if not left or not _DOUBTFUL[0] < self.attentive_odds(labels) < _DOUBTFUL[1]:
            return []
        question = max(left, key=lambda x: np.ptp(x.learned))
        return self._add(question.start, question.policies[::-1], question.ids[0])

    def _has_same_clips(self, question: Question) -> bool:
        """A judging that is resumed plays its clips anew, and some tasks do not repeat themselves."""
        known = question.start < self.learned.shape[1]
        return known and np.allclose(question.learned, self.learned[question.policies, question.start])

    def _add(self, start: int, policies: list[int], repeats: str | None = None) -> list[Query]:
        clips = [self.clips[policy][start] for policy in policies]
        queries = [Query.of(clips[x : x + self._size], uuid.uuid4().hex) for x in range(0, len(clips), self._size)]
        learned = self.learned[policies, start].tolist()
        self.asked.append(Question([query.id for query in queries], start, policies, learned, repeats))
        return queries

    def _games(self, question: Question, labels: Labels) -> Iterator[Game]:
        marks = tuple(mark for query_id in question.ids for mark in labels.get(query_id) or ())
        for a, b in combinations(range(len(marks)), 2):
            p_first = marks[0] if is_share(marks) else float(1 + np.sign(marks[a] - marks[b])) / 2
            yield self._game(question, a, b)._replace(p_first=p_first)

    def _game(self, question: Question, a: int, b: int) -> Game:
        lead = (question.learned[a] - question.learned[b]) / self._usual_gap
        return Game(question.policies[a], question.policies[b], lead)

    def _outcomes(self, question: Question, labels: Labels) -> dict[frozenset[int], int]:
        """Returns the winner of each of the question's pairs that has one."""
        games = [game for game in self._games(question, labels) if game.p_first != 0.5]
        return {frozenset(game[:2]): game.first if game.p_first > 0.5 else game.second for game in games}
