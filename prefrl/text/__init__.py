"""Language models in the loop. Loading one needs the `text` extra.

Public: `LanguageModel`, `Executor` and its conversations, and the samplers.
"""

from prefrl.text.conversations import Conversation, Executor
from prefrl.text.model import LanguageModel
from prefrl.text.samplers import Bias, RepetitionPenalty, TopP

__all__ = ["Bias", "Conversation", "Executor", "LanguageModel", "RepetitionPenalty", "TopP"]
