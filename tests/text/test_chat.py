import pytest

from prefrl import UsageError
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
            "<start>user\na<end>\n<start>assistant\nb<end>\n<start>user\nc<end>\n<start>assistant\nd<end>\n",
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


EACH = "{%% for m in messages %%}%s{%% endfor %%}{%% if add_generation_prompt %%}%s{%% endif %%}"
FAMILIES = {
    "chatml": tiny.TEMPLATE,
    "headers": "<start>" + EACH % ("[{{ m.role }}]\n\n{{ m.content | trim }}<end>", "[assistant]\n\n"),
    "own closer": EACH % ("#{{ 'model' if m.role == 'assistant' else m.role }}\n{{ m.content }}<start>\n", "#model\n"),
    "instructions": EACH
    % ("{{ '[I] ' + m.content + ' [/I]' if m.role == 'user' else ' ' + m.content + '<end>' }}", ""),
    "thinking": EACH
    % ("{{ m.role }}:{{ '<t></t>' if loop.last and m.role == 'assistant' }}{{ m.content }}<end>", "assistant:<t>"),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_tokens_are_those_of_the_template_on_the_whole_conversation(family):
    chat = Chat(tiny.tokenizer(FAMILIES[family]))
    sample = merge(chat.turns(MESSAGES[:3], MESSAGES[3:]))
    assert sample.tokens.tolist() == chat.tokenizer.apply_chat_template(MESSAGES)["input_ids"]
    assert chat.text(sample.tokens[sample.loss_mask == 1]).removeprefix("</t>").strip() == "d"
    assert chat.ends([1], MESSAGES[:1]) == (family == "own closer")


def test_tool_calls_are_rendered_or_refused_by_name():
    reply = [{"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "add", "arguments": {}}}]}]
    for template in (None, EACH % ("{{ m.content }}{{ m.tool_calls | default('') }}<end>", "")):
        chat = Chat(tiny.tokenizer(template))
        sample = merge(chat.turns(MESSAGES[:1], reply))
        assert "add" in chat.text(sample.tokens[sample.loss_mask == 1])
    with pytest.raises(UsageError, match="leaves out the tool_calls"):
        Chat(tiny.tokenizer(tiny.TEMPLATE)).turns(MESSAGES[:1], reply)
