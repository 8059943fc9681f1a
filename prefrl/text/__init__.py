"""Language models in the loop. Loading one needs the `text` extra.

Public: `LanguageModel`, `Executor` and its conversations, and the samplers.
"""

from prefrl.text.conversations import Bias, Conversation, Executor, RepetitionPenalty, TopP
from prefrl.text.model import LanguageModel

__all__ = ["Bias", "Conversation", "Executor", "LanguageModel", "RepetitionPenalty", "TopP"]
