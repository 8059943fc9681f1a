"""Turns the evidence of a judging into advice. `docs/judging.md` gives the rules in words."""

from typing import Literal

from prefrl.runs.judging.evidence import Evidence

Advice = Literal["settled", "label_more", "train_more", "check_inputs", "unknown"]

_FEWEST_DECIDED = 8
"""No advice is given on fewer answers with a winner."""
_GUESSING, _ATTENTIVE = 0.5, 4.0
"""Under the first odds of an attentive teacher, no advice is given. Under the second, only the run's record counts."""
_FEW_LABELS = 25
"""A reward from fewer answers has seen too little for an agent to settle on, however well it orders a few policies."""
_BLIND = ((60, 0.6, 0.85), (100, 0.65, 0.8))
"""A reward is not just short of labels if it has had so many, and has foreseen under these shares of the run's latest
answers and of the judging's. The first share alone may only mean that a good agent's clips were hard to tell apart."""
_WRONG, _RIGHT = 0.7, 0.8
"""A reward is wrong if it foresees under the first share of the judging's answers, and right from the second on."""
_RISING = 0.3
"""An agent is still improving if this share of its gain came in the last 40% of its training."""
_REACHED = 0.77
"""It must also have come this share of the way from the untrained policy to the best clips that were labelled."""
_FAR_SHORT, _SOUND = 0.4, 0.65
"""Under the first share of that way, it needs steps whatever is answered now, if the reward has foreseen the second."""
_DOMINANT, _FLAT = 0.9, 0.1
"""The best clips of a sparse reward are out of any agent's reach. One that nearly always beats its untrained self, and
has gained under this share of late, is therefore let off."""


def has_learned(evidence: Evidence) -> bool | None:
    """Returns whether the teacher prefers the final agent to its untrained self, or None if the answers do not tell."""
    low, _, high = evidence.over_untrained
    if evidence.decided < _FEWEST_DECIDED:
        return None
    return True if low > 0.55 else False if high < 0.6 else None


def advise(evidence: Evidence) -> tuple[Advice, str]:
    """Returns the advice, and a sentence that gives it with its reason and ends before the command to type."""
    labels, foreseen, agreement = evidence.labels, evidence.foreseen, evidence.agreement
    if evidence.decided < _FEWEST_DECIDED:
        return _unknown(f"too few of the answers prefer a clip ({evidence.decided})")
    learned, previous, reach = has_learned(evidence), evidence.over_previous, evidence.reach
    is_dominant = evidence.over_untrained.middle > _DOMINANT
    if evidence.attentive_odds < _ATTENTIVE and reach is not None and reach < _FAR_SHORT and (foreseen or 0) >= _SOUND:
        return _train_more("the policies hardly differ, and earn far less of the reward than the best clips do")
    if evidence.attentive_odds < _GUESSING:
        return _unknown("the answers follow no pattern, and changed when a pair was asked again")

    # Is the reward at fault?
    is_overtaken = evidence.over_rival.high < 0.45
    if agreement is not None:
        vouched = agreement if evidence.over_untrained.high > 0.5 else 0.0  # The agent is worse than untrained.
        if foreseen is not None and any(labels >= n and foreseen < a and vouched < b for n, a, b in _BLIND):
            return "check_inputs", (
                f"The inputs do not seem to show what you judge: after {labels:,} labels, the reward model foresaw "
                f"only {foreseen:.0%} of the latest. Add what is missing to the observations, or compute it from them "
                "in a function, and run"
            )
        if 0 < labels < _FEW_LABELS:
            return _label_more(f"the reward rests on only {labels} answers, and foresaw {agreement:.0%} of these")
    if evidence.attentive_odds < _ATTENTIVE:
        return _unknown("the answers show no clear pattern yet")
    if agreement is not None and agreement < _WRONG:
        return _label_more(f"the reward model foresaw only {agreement:.0%} of these answers")
    if is_overtaken and (evidence.rise is None or evidence.rise > 0):
        return _label_more("you prefer an earlier policy to the final agent")

    # Is the agent?
    is_short = reach is not None and reach < _REACHED
    if is_short and not (evidence.is_sparse and is_dominant and (evidence.rise or 0) < _FLAT):
        return _train_more("the reward agrees with you, but the agent earns clearly less of it than the best clips do")
    if previous and previous.low > 0.5 and (evidence.rise is None or evidence.rise > _RISING):
        return _train_more("the agent was still improving when the run ended")
    if not previous and reach is not None and reach > 1:
        return _train_more("the agent has outgrown the labelled clips, and nothing shows that it has levelled off")
    if agreement is not None and agreement < _RIGHT:
        return _label_more(f"the reward model foresaw only {agreement:.0%} of these answers")
    if learned and not is_overtaken and (previous or (reach is not None and not is_short)):
        return "settled", (
            "It has settled: you clearly prefer the agent to its untrained self, and nothing suggests that more labels "
            "or steps would help much. To watch it, run"
        )
    return _unknown("they show no fault in the reward, and not that the agent has stopped improving")


def _label_more(reason: str) -> tuple[Advice, str]:
    return "label_more", f"Label more: {reason}. Run"


def _train_more(reason: str) -> tuple[Advice, str]:
    return "train_more", f"Train more: {reason}. Run"


def _unknown(reason: str) -> tuple[Advice, str]:
    return "unknown", f"What the run needs is not known: {reason}. For more answers, run"
