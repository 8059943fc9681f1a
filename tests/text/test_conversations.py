from itertools import permutations

import numpy as np
import pytest
import torch

from prefrl import UsageError
from prefrl.sequences import merge
from prefrl.text import Bias, Executor, LanguageModel, RepetitionPenalty, TopP
from prefrl.text.model import agree
from tests import tiny

PROMPT = [5, 80, 33, 7]


@pytest.fixture(scope="module")
def gpt2():
    return LanguageModel(tiny.model("gpt2", spread=0.3))


def family(executor):
    parent = executor.start(PROMPT, seed=0)
    child = parent.fork(seed=1)
    return [parent, child, child.fork(seed=2)]


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
@pytest.mark.parametrize("meddle", [lambda logits, _: logits.zero_(), Bias({9: 100.0})], ids=["zero", "bias"])
def test_meddling_with_one_relative_leaves_the_others_as_if_unforked(order, meddle, gpt2):
    alone = [Executor(gpt2) for _ in range(3)]
    expected = [own.reply([own.start(PROMPT, seed)], 5)[0].response for seed, own in enumerate(alone)]
    for victim in range(3):
        executor = Executor(gpt2)
        relatives = family(executor)
        for seed in order:
            reply = executor.reply([relatives[seed]], 5, samplers=[meddle] if seed == victim else [])[0].response
            assert (reply == expected[seed]) is (seed != victim)


def test_a_fork_costs_no_pass_and_one_copy_and_nothing_else_copies(gpt2, monkeypatch):
    copies, passes, clone = [], [], torch.Tensor.clone
    monkeypatch.setattr(torch.Tensor, "clone", lambda x, **kw: copies.append(x.shape) or clone(x, **kw))
    monkeypatch.setattr(gpt2, "logits", lambda x, *rest, own=gpt2.logits: passes.append(len(x)) or own(x, *rest))
    executor = Executor(gpt2)
    executor.reply([executor.start(PROMPT)], 3)
    assert (copies.count((258,)), passes) == (0, [4, 1, 1])

    passes.clear()
    relatives = family(executor)
    assert (copies.count((258,)), passes, [x.forked for x in relatives]) == (0, [4], [True] * 3)
    executor.reply(relatives, 3)
    assert (copies.count((258,)), passes, [x.forked for x in relatives]) == (3, [4, 3, 3], [False] * 3)

    parent, child = relatives[0], relatives[0].fork()
    for conversation in (parent, child):
        conversation.prompt([4])
        assert not conversation.forked
    executor.reply([parent, child], 2)
    assert copies.count((258,)) == 3


def test_forks_differ_without_using_the_parents_stream(gpt2):
    executor = Executor(gpt2)
    parent, unforked = executor.start(PROMPT), executor.start(PROMPT)
    replies = [tuple(x.response) for x in executor.reply([unforked, parent, parent.fork(), parent.fork()], 6)]
    assert replies[0] == replies[1]
    assert len(set(replies)) == 3


def talk(model):
    """Three turns each, of uneven lengths, forked before the first and the second."""
    executor, rng = Executor(model), np.random.default_rng(0)
    talks = [executor.start(rng.integers(258, size=length), length) for length in (1, 9, 150)]
    for turn in range(3):
        talks += [x.fork() for x in talks if turn < 2]
        executor.reply(talks, 99, lambda x, reply: reply[-1] % 3 == 0, [TopP(0.9), RepetitionPenalty(1.0)])
        for conversation in talks:
            conversation.prompt(rng.integers(258, size=rng.integers(4)))
    return [merge(x.turns) for x in talks]


@pytest.mark.parametrize(("kind", "packs"), [("gpt2", True), ("llama", True), ("bloom", False)])
def test_sampled_log_probabilities_equal_the_packed_pass_and_the_stock_model(kind, packs):
    model = LanguageModel(tiny.model(kind, spread=0.3))
    samples = talk(model)
    rows = list(model.logprobs(samples))
    assert (model.packs, len(rows) < len(samples)) == (packs, packs)
    packed, owners = (torch.cat(x).detach().numpy() for x in zip(*rows, strict=True))
    for place, sample in enumerate(samples):
        tokens, own = torch.tensor(sample.tokens), sample.loss_mask == 1
        stock = model.module(tokens[None]).logits[0, :-1].log_softmax(1).gather(1, tokens[1:, None])[:, 0]
        np.testing.assert_allclose(packed[owners == place], sample.logprobs[own], atol=1e-3)
        np.testing.assert_allclose(stock.detach()[own[1:]], sample.logprobs[own], atol=1e-3)


@pytest.mark.parametrize(("kind", "packs"), [("gpt2", True), ("llama", True), ("bloom", False)])
def test_the_rounding_of_bfloat16_is_told_from_a_leak(kind, packs):
    assert LanguageModel(tiny.model(kind, spread=0.3).bfloat16()).packs == packs
    expected = torch.randn(50_000, generator=torch.Generator().manual_seed(0))
    assert agree(expected + 0.06 * expected.roll(1), expected, torch.bfloat16)
    assert not agree(expected + 0.3 * expected.roll(1), expected, torch.bfloat16)


def test_predicting_context_gets_no_gradient_and_neither_do_neighbours(gpt2):
    executor, states = Executor(gpt2), []
    talks = [executor.start(PROMPT), executor.start([8, 9])]
    executor.reply(talks, 2, lambda _, reply: len(reply) == 2)
    talks[0].prompt([1, 2])
    executor.reply(talks[:1], 1)
    with gpt2.module.transformer.ln_f.register_forward_hook(lambda *call: states.append(call[2])):
        ((logprobs, owners),) = gpt2.logprobs([merge(x.turns) for x in talks])
    (gradient,) = torch.autograd.grad(logprobs[owners == 0].sum(), states)
    assert gradient[0].abs().sum(1).nonzero()[:, 0].tolist() == [3, 4, 7]


@pytest.mark.parametrize(("p", "kept"), [(0, [1]), (0.6, [1, 2]), (1.01, [0, 1, 2])])
def test_top_p_keeps_the_fewest_tokens_that_reach_it(p, kept):
    logits = torch.tensor([0.2, 0.5, 0.3]).log()
    TopP(p)(logits, [])
    assert logits.isfinite().nonzero()[:, 0].tolist() == kept


def test_a_conversation_beyond_the_models_reach_is_refused(gpt2):
    executor = Executor(gpt2)
    with pytest.raises(UsageError, match="401 tokens, but the model reads 400"):
        executor.reply([executor.start([3] * 399)], 5)


def test_packed_pooling_is_the_mean_over_the_marked_tokens_of_each_sequence_alone(gpt2):
    tokens = [[4, 9], [5, 80, 33, 7, 2], [8], [1, 6, 3]]
    marked = [[0, 1], [0, 1, 1, 0, 1], [0], [1, 1, 1]]
    expected = []
    for own, marks in zip(tokens, marked, strict=True):
        states = gpt2.module.base_model(torch.tensor([own])).last_hidden_state[0]
        expected.append(torch.tensor(marks).float() @ states / max(sum(marks), 1))
    pooled = gpt2.pooled(tokens, marked, lambda layers: layers[-1])
    torch.testing.assert_close(pooled, torch.stack(expected), atol=1e-4, rtol=1e-4)
