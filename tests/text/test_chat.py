import pytest

from prefrl.sequences import merge
from prefrl.text.chat import Chat
from tests import tiny

MESSAGES = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]


@pytest.mark.parametrize(
    ("template", "whole", "replies"),
    [
        (None, "User: a\nAssistant: b\nUser: c\nAssistant: d", " b d"),
        (
            tiny.TEMPLATE,
            "<start>user\na<end>\n<start>assistant\nb<end>\n<start>user\nc<end>\n<start>assistant\nd<end>",
            "b<end>d<end>",
        ),
    ],
)
def test_merged_turns_spell_the_whole_conversation(template, whole, replies):
    chat = Chat(tiny.tokenizer(template))
    sample = merge(chat.turns(MESSAGES[:1], MESSAGES[1:]))
    assert chat.tokenizer.decode(sample.tokens) == whole
    assert chat.tokenizer.decode(sample.tokens[sample.loss_mask == 1]) == replies


def test_a_reply_that_did_not_close_itself_is_closed_by_the_context():
    chat = Chat(tiny.tokenizer(tiny.TEMPLATE))
    assert chat.tokenizer.decode(chat.following(MESSAGES[:1], [70], MESSAGES[2:3])).startswith("<end>\n<start>user")
