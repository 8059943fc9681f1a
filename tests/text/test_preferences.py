import pytest

from prefrl import UsageError
from prefrl.config.sections import ColumnSettings
from prefrl.text.preferences import RowReader

_ROLES = {"S": "system", "Q": "user"}


def chat(words):
    return [{"role": _ROLES.get(word[0], "assistant"), "content": word} for word in words.split()]


def read(row):
    reader = RowReader(ColumnSettings(), for_chat=True)
    found = reader.preference(row)
    return [" ".join(x["content"] for x in found.prompt + side) for side in (found.first, found.second)], reader.unread


@pytest.mark.parametrize("column", ["messages", "conversations", "prompt", "history"])
@pytest.mark.parametrize(
    ("context", "chosen", "rejected", "sides"),
    [
        ("Q A", chat("Q A"), chat("Q B"), ["Q A", "Q B"]),
        ("Q B", chat("Q A"), chat("Q B"), ["Q A", "Q B"]),
        ("Q A", "A", "B", ["Q A", "Q B"]),
        ("Q A", chat("Q A"), "B", ["Q A", "Q B"]),
        ("S Q A", chat("Q A"), chat("Q B"), ["S Q A", "S Q B"]),
        ("Q1 R Q2 A", chat("A"), chat("B"), ["Q1 R Q2 A", "Q1 R Q2 B"]),
        ("Q1 R Q2 A", chat("Q2 A"), chat("Q2 B"), ["Q1 R Q2 A", "Q1 R Q2 B"]),
        ("Q1 R", chat("Q2 A"), chat("Q2 B"), ["Q1 R Q2 A", "Q1 R Q2 B"]),
        ("Q1 R", chat("Q1 R Q2 A"), chat("Q1 R Q2 B"), ["Q1 R Q2 A", "Q1 R Q2 B"]),
        ("Q1 A1 Q2 A2", chat("Q1 A1 Q2 A2"), chat("Q1 B1 Q2 B2"), ["Q1 A1 Q2 A2", "Q1 B1 Q2 B2"]),
        ("Q1 A1 Q2", chat("Q1 A1 Q2 A2"), chat("Q1 B1 Q2 B2"), ["Q1 A1 Q2 A2", "Q1 B1 Q2 B2"]),
    ],
)
def test_each_side_is_the_question_and_its_own_reply(column, context, chosen, rejected, sides):
    assert read({column: chat(context), "chosen": chosen, "rejected": rejected}) == (sides, set())


@pytest.mark.parametrize("sides", [("A", "B"), (chat("Q A"), chat("Q B"))])
def test_a_third_reply_is_left_out_and_named(sides):
    row = {"messages": chat("Q R"), "response_a": sides[0], "response_b": sides[1], "winner": "a"}
    assert read(row) == (["Q A", "Q B"], {"the last reply of messages"})


def test_a_copy_of_a_transcript_is_no_prompt():
    chosen, rejected = (f"\n\nHuman: Q\n\nAssistant: {reply}" for reply in "AB")
    assert read({"conversations": chosen, "chosen": chosen, "rejected": rejected})[0] == ["Q A", "Q B"]


@pytest.mark.parametrize(
    "columns", [("response1", "response2", "overall_preference"), ("response_1", "response_2", "preference_strength")]
)
def test_helpsteers_strengths_stay_strengths(columns):
    def labelled(strength):
        return RowReader(ColumnSettings()).preference(
            {"prompt": "Q", **dict(zip(columns, ("A", "B", strength), strict=True))}
        )

    found = [labelled(strength) for strength in (-3, "-2", -1.0, 0, "+1", 2, 3)]
    assert [x.p_first for x in found] == pytest.approx([1, 5 / 6, 4 / 6, 0.5, 2 / 6, 1 / 6, 0])
    assert {x.kind for x in found} == {"strength"}
    for wrong in (4, None, "nan"):
        with pytest.raises(UsageError, match="not a number from -3 to 3"):
            labelled(wrong)
