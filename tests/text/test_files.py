import csv
import gzip
import io
import json
from pathlib import Path

import pyarrow.ipc
import pyarrow.parquet
import pytest
import transformers

import prefrl
from prefrl import UsageError
from prefrl.targets import locate
from prefrl.text.classifier import trained_classifier
from prefrl.text.files import read_prompts
from prefrl.text.sources import open_labels
from tests import tiny, toys

ROWS = [
    {"prompt": "Say, “hi”:", "chosen": ' a "b"\nc', "rejected": " é;😀"},
    {"prompt": "Two", "chosen": " x", "rejected": " y"},
]
USER, GOOD, BAD = ({"role": role, "content": x} for role, x in (("user", "Q"), ("assistant", "A"), ("assistant", "B")))


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table(rows, **options):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


@pytest.fixture
def read(folders):
    def texts(content, name="pairs"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        source = open_labels(name, folders["plain"])
        return [[[x["content"] for x in side.messages] for side in (c.query.first, c.query.second)] for c in source]

    return texts


@pytest.mark.parametrize(
    "content",
    [
        jsonl(ROWS),
        "\ufeff\n" + jsonl(ROWS).replace("\n", "\r\n\r\n"),
        json.dumps(ROWS, indent=2),
        gzip.compress(jsonl(ROWS).encode()),
        table(ROWS),
        gzip.compress(table(ROWS, delimiter="\t").encode()),
        "\ufeffMy pairs;;\n\n" + table(ROWS, delimiter=";").replace("chosen", " Chosen ") + ";;\n",
    ],
    ids=range(7),
)
def test_every_kind_of_file_gives_the_same_pairs(content, read):
    assert read(content) == [[[x["prompt"], x["chosen"]], [x["prompt"], x["rejected"]]] for x in ROWS]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [USER], "chosen": [GOOD], "rejected": [BAD]},
        {"chosen": [USER, GOOD], "rejected": [USER, BAD]},
        {"prompt": "Q", "chosen": [USER, GOOD], "rejected": [USER, BAD]},
        {"prompt": [USER], "chosen": "A", "rejected": "B"},
        {"question": "Q", "chosen": {"from": "gpt", "value": "A"}, "rejected": [{**BAD, "content": [{"text": "B"}]}]},
    ],
)
def test_every_form_of_row_gives_the_same_conversations(row, read):
    assert read(jsonl([row])) == [[["Q", "A"], ["Q", "B"]]]
    if not isinstance(row["chosen"], dict):
        assert read(table([row])) == [[["Q", "A"], ["Q", "B"]]]


def test_without_a_prompt_it_is_the_words_that_both_sides_begin_with(read, caplog):
    rows = [{"chosen": "It is good", "rejected": "It is grim"}, {"chosen": "Yes", "rejected": "No"}]
    assert read(jsonl(rows)) == [[["It is", " good"], ["It is", " grim"]], [["", "Yes"], ["", "No"]]]
    assert "1 rows have no prompt. The first is pairs, line 2" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (jsonl(ROWS) + '{"chosen": "a"\n' + jsonl(ROWS), "line 3: This is not valid JSON"),
        (jsonl(ROWS) + '\n{"choosen": "a", "rejected": "b"}', "line 4: It has no 'chosen'"),
        (json.dumps([*ROWS, {"chosen": 1, "rejected": "b"}], indent=1), "item 3: 'chosen' must be a string"),
        (json.dumps(ROWS, indent=1)[:-9], "line 10: This is not valid JSON"),
        (table(ROWS) + "a,,b\n", "line 5: 'chosen' is empty"),
        (table(ROWS) + "a,b,c,d\n", "line 5: It has 4 cells"),
        (table(ROWS) + 'a,"b,c\n', "line 5: The quotes do not match"),
        (jsonl([{"chosen": [USER], "rejected": [USER, BAD]}]), "line 1: 'chosen' ends with a message of the user"),
        (jsonl([*ROWS, {"chosen": "a" * 500, "rejected": "b"}]), "line 3: A side has 501 tokens"),
        (b"chosen,rejected\n\xe9,b", "line 2: This is not UTF-8"),
        (gzip.compress(jsonl(ROWS).encode())[:-9], "cut off"),
        ("a,b\n1,2\n", "header that names chosen or rejected"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (jsonl([{"chosen": "a" * 3_000_000, "rejected": "b"}]), "over the limit of 1,000,000"),
        (table([{"chosen": '[{"role": ' + "[" * 100_000, "rejected": "b"}]), "line 2: .*over the limit"),
        ('{"chosen": ' + "[" * 100_000, "line 1: .*nested over the limit"),
        ('{"chosen": ' + "9" * 5_000 + "}", "line 1: .*over the limit of 4,300 digits"),
        (jsonl([{"response_a": "A", "response_b": "B", "winner": 1}]), "'winner' is '1'.*columns.first_wins"),
    ],
    ids=range(18),
)
def test_a_bad_row_is_named_by_its_line(content, cause, read):
    with pytest.raises(UsageError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.TXT", "a, b \r\n\r\nc\r\n"),
        ("p.csv", 'id, prompt\n1, "a, b"\n2, c'),
        ("p.csv", 'prompt\n"a, b"\nc'),
        ("p.json", '["a, b", {"text": "c"}]'),
    ],
)
def test_prompts_come_from_lines_or_tables(name, content):
    Path(name).write_text(content)
    assert [x[0]["content"] for x in read_prompts(name)] == ["a, b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize(("overflow", "fate", "fitted"), [("skip", "left out", 54), ("truncate", "cut", 55)])
def test_fit_learns_from_text_and_counts_what_it_drops_or_cuts(overflow, fate, fitted, folders, cli):
    rows = [{"prompt": f"{n}:", "chosen": "ab" * (1 + n % 4), "rejected": "XY" * (1 + n % 3)} for n in range(60)]
    Path("pairs.jsonl").write_text(jsonl([*rows, {"chosen": "a" * 99, "rejected": "X"}, {}]))
    options = f"reward.network.model={folders['plain']} max_tokens=50 overflow={overflow} bad_rows=skip"
    status, out, error = cli(f"fit data=pairs.jsonl run_dir=model {options}")
    assert status == 0, error
    for line in (f"Fitted {fitted} ", "1 rows could not be read", f"1 rows were too long, and were {fate}", "100%"):
        assert line in out
    assert "Accuracy 100%" in cli("diagnose model")[1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "chat"])
def test_exported_text_has_trls_form_and_comes_back(kind, folders, settings, cli):
    settings |= {"env.model": folders[kind]}
    run_dir = prefrl.train("prompts", steps=400, labels=20, config=settings).run_dir
    out = cli(f"export {run_dir} pairs.jsonl")[1]
    rows = [json.loads(line) for line in Path("pairs.jsonl").read_text().splitlines()]
    assert f"Left out {20 - len(rows)} ties" in out
    for row in rows:
        assert list(row) == ["prompt", "chosen", "rejected"]
        if kind == "chat":
            assert [[x["role"] for x in part] for part in row.values()] == [["user"], ["assistant"], ["assistant"]]
        chosen, rejected = (x if kind == "chat" else [{"content": x}] for x in (row["chosen"], row["rejected"]))
        assert tiny.letters(chosen) > tiny.letters(rejected)
    assert cli(f"export {run_dir} all.npz")[0] == cli(f"fit data={run_dir} run_dir=model")[0] == 0
    for source, count in (("pairs.jsonl", len(rows)), ("all.npz", 20)):
        again = prefrl.train("prompts", steps=200, labels=0, config={**settings, "labels_from": source})
        assert again.summary["imported_labels"] == count
    frozen = prefrl.train("prompts", reward="frozen", steps=200, config={**settings, "reward.path": "model"})
    assert frozen.metrics[-1]["kl"] is not None


def comparisons(rows, model, **settings):
    Path("pairs.jsonl").write_text(jsonl(rows))
    return list(open_labels("pairs.jsonl", model, toys.settings(settings)))


def said(fragment):
    return [f"{x['role'][0]}:{x['content']}" for x in fragment.messages]


@pytest.mark.parametrize(
    ("row", "label"),
    [
        ({"conversations": [{"from": "human", "value": "Q"}], "chosen": GOOD, "rejected": BAD}, 1),
        ({"input": {"messages": [USER]}, "preferred_output": [GOOD], "non_preferred_output": [BAD]}, 1),
        ({"chosen": "\n\nHuman: Q\n\nAssistant: A", "rejected": "\n\nHuman: Q\n\nAssistant: B"}, 1),
        ({"prompt": "Q", "chosen": "QA", "rejected": "QB"}, 1),
        ({"conversation_a": [USER, GOOD], "conversation_b": [USER, BAD], "winner": "model_b"}, 0),
        ({"prompt": "Q", "response_a": "A", "response_b": "B", "winner": "Tie"}, 0.5),
        ({"history": "Q", "human_ref_A": "A", "human_ref_B": "B", "labels": 0}, 0),
        ({"prompt": "Q", "response_0": "A", "response_1": "B", "better_response_id": 0}, 1),
        ({"context": [USER], "response1": "A", "response2": "B", "overall_preference": 3}, 0),
    ],
)
def test_the_common_layouts_are_read_whole(row, label, folders, caplog):
    (only,) = comparisons([row], folders["chat"])
    assert (said(only.query.first), said(only.query.second), only.p_first) == (["u:Q", "a:A"], ["u:Q", "a:B"], label)
    assert not caplog.text


def test_all_that_a_row_says_reaches_the_model_or_is_named(folders, caplog):
    whole = {"system": "S", "prompt": "Q", "chosen": [USER, {**GOOD, "weight": 0}], "rejected": [USER, BAD], "id": 7}
    alpaca = {"instruction": "Q", "input": "I", "history": [["H", "R"]], "chosen": "A", "rejected": ""}
    first, second = comparisons([whole, alpaca], folders["chat"])
    assert said(first.query.first) == ["s:S", "u:Q", "a:A"]
    assert said(second.query.second) == ["u:H", "a:R", "u:Q\n\nI", "a:"]
    assert "does not see these columns: chosen.weight, id." in caplog.text


def test_other_columns_and_their_values_can_be_named(folders):
    rows = [{"Ask": "Q", "x": "A", "y": "B", "best": value} for value in (2, 1.0, "same")]
    names = {"prompt": "Ask", "first": "x", "second": "y", "winner": "best"}
    found = comparisons(rows, folders["chat"], columns={**names, "first_wins": 1, "second_wins": 2, "tie": ["same"]})
    assert [c.p_first for c in found] == [0, 1, 0.5] and said(found[0].query.first) == ["u:Q", "a:A"]


def test_rows_that_are_left_out_are_counted_with_one_warning_for_each_kind(folders, caplog):
    alike = [
        {"prompt": "Q", "chosen": "A", "rejected": "A"},
        {"prompt": "Q", "chosen": "A" + "z" * 500, "rejected": "B" + "z" * 500},
    ]
    assert len(comparisons([*ROWS, *alike, *[{}] * 500], folders["plain"], bad_rows="skip", overflow="truncate")) == 2
    assert len(caplog.records) == 3
    assert "2 rows have two sides that the model reads alike" in caplog.text and "500 rows could not" in caplog.text


def test_parquet_and_a_folder_of_shards_give_the_same_pairs(folders, caplog):
    Path("set/train").mkdir(parents=True)
    first, second = (pyarrow.Table.from_pylist([row]) for row in ROWS)
    pyarrow.parquet.write_table(first, "set/train/a.parquet")
    with pyarrow.ipc.new_stream("set/train/b.arrow", second.schema) as stream:
        stream.write_table(second)
    Path("set/train/state.json").write_text("{}")
    Path("set/test.jsonl").write_text(jsonl(ROWS))
    assert list(open_labels("set", folders["plain"])) == comparisons(ROWS, folders["plain"])
    assert "reading the split train. Left out: test." in caplog.text


@pytest.mark.parametrize(
    ("files", "split", "read"),
    [
        ("data/evaluation/train-00000-of-00001 data/reward/train-00000-of-00001", None, [1]),
        ("data/test_prefs-00000-of-00001-ab12 data/train_prefs-0-of-2-cd34 data/train_prefs-1-of-2-ef56", None, [1, 2]),
        ("other train_1 train_2 valid2", None, [1, 2]),
        ("contest latest", None, [0, 1]),
        ("testset trainset", None, [1]),
        ("heldout pairs", "pairs", [1]),
        ("data/reward/train-0-of-1 data/rl/train-0-of-1", None, "several splits.*data/reward/train, data/rl/train"),
        ("data/reward/train-0-of-1 data/rl/train-0-of-1", "reward", [0]),
        ("calm/test calm/train kind/train", "train", [1, 2]),
        ("calm/test calm/train kind/train", "calm", [1]),
        ("test train", "test", [0]),
        ("test train", "dev", "no split 'dev'"),
    ],
)
def test_of_a_folder_one_split_is_read(files, split, read, folders):
    for number, name in enumerate(files.split()):
        (path := Path("set", f"{name}.jsonl")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(jsonl([{"prompt": str(number), "chosen": " a", "rejected": " b"}]))
    settings = toys.settings({"split": split})
    if isinstance(read, str):
        with pytest.raises(UsageError, match=read):
            open_labels("set", folders["plain"], settings)
    else:
        assert [
            int(c.query.first.messages[0]["content"]) for c in open_labels("set", folders["plain"], settings)
        ] == read


@pytest.mark.parametrize("spelled", [json.dumps, repr, list])
def test_cells_that_list_a_text_for_each_turn_are_conversations(spelled, folders):
    cells = {"prompt": ["Hi", "And?"], "response_a": ["Café.\nYes.", "More."], "response_b": ["No.", "Less."]}
    row = {**{name: spelled(x) for name, x in cells.items()}, "winner": "model_b"}
    (comparison,) = comparisons([row], folders["chat"])
    assert said(comparison.query.first) == ["u:Hi", "a:Café.\nYes.", "u:And?", "a:More."] and comparison.p_first == 0
    assert [x[0]["content"] for x in read_prompts("pairs.jsonl")] == ["Hi"]
    for reply, cause in ((["One."], "has 2 turns"), ([None, "Two."], "is null")):
        with pytest.raises(UsageError, match=cause):
            comparisons([{**row, "response_b": spelled(reply)}], folders["chat"])
    (listing,) = comparisons([{"prompt": "Two colours?", "chosen": '["red"]', "rejected": '["7"]'}], folders["chat"])
    assert said(listing.query.first)[-1] == 'a:["red"]'


@pytest.mark.parametrize("kind", ["ModernBert", "Mistral"])
def test_a_reward_model_with_a_sliding_window_reads_its_whole_length_as_in_transformers(kind, cli):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= dict.fromkeys(("pad_token_id", "eos_token_id", "bos_token_id", "cls_token_id", "sep_token_id"), 0)
    window = {"local_attention": 32} if kind == "ModernBert" else {"sliding_window": 16, "num_key_value_heads": 2}
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=258, num_labels=1, initializer_range=0.3, **sizes, **window
    )
    (stock := transformers.AutoModelForSequenceClassification.from_config(config).eval()).save_pretrained("rm")
    tiny.tokenizer().save_pretrained("rm")
    texts = ["Hi", "Many words. " * 12, "Yo"]
    reader = trained_classifier("./rm")
    found = reader.scores(reader.features([[{"role": "prompt", "content": text}] for text in texts]))
    expected = [stock(**tiny.tokenizer()(text, return_tensors="pt")).logits.item() for text in texts]
    assert found.tolist() == pytest.approx(expected, abs=1e-4)
    Path("pairs.jsonl").write_text(jsonl([{"prompt": texts[1], "chosen": "Yes.", "rejected": "No."}]))
    assert cli("fit data=pairs.jsonl reward.network.model=./rm holdout=0 threads=1")[0] == 0


@pytest.mark.parametrize(
    ("readout", "reading"), [("mean", "network._Reader._read"), ("last", "classifier.Classifier.features")]
)
def test_fit_shows_a_pair_and_reads_each_conversation_once_however_many_there_are(
    readout, reading, folders, cli, monkeypatch
):
    monkeypatch.setattr("prefrl.text.features._KEPT", 4)
    rows, read = [], locate(f"prefrl.text.{reading}")
    monkeypatch.setattr(f"prefrl.text.{reading}", lambda own, more: rows.extend(more) or read(own, more))
    Path("pairs.jsonl").write_text(jsonl({"prompt": f"{n}", "chosen": "A", "rejected": "B"} for n in range(50)))
    network = f"reward.network.model={folders['chat']} reward.network.readout={readout}"
    out = cli(f"fit data=pairs.jsonl holdout=0 threads=1 {network}")[1]
    assert "better: '<start>user\\n0<end>\\n<start>assistant\\nA<end>\\n'" in out and 0 < len(rows) <= 100


def test_a_run_whose_labels_all_come_at_its_end_says_that_it_did_not_train(settings, caplog):
    prefrl.train("prompts", steps=30, labels=4, config=settings)
    assert "the agent has not been trained" in caplog.text
