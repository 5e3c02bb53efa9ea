"""`step`, `stream` and `generate` in PyTorch."""

from functools import cache

import numpy as np
import pytest
import torch

from tests.codegen.decoders import models
from tests.codegen.harness.bundles import convert
from tests.codegen.harness.pytorch import import_bundle

_BUILDS = {
    "interleaved": models.interleaved,
    "grouped": models.grouped,
    "stacked": models.stacked,
    "merged": models.merged,
    "one_token": lambda: models.interleaved(length=1),
    "own_positions": lambda: models.interleaved(positions="own"),
    "from_mask": lambda: models.interleaved(positions="from_mask"),
    "batch_of_one": lambda: models.grouped(batch=1),
}
_PROMPTS = [[3, 1, 4, 1, 5], [9, 2], [6]]
_PADDED = torch.tensor([[7] * (5 - len(prompt)) + prompt for prompt in _PROMPTS])
_MASK = torch.tensor([[0] * (5 - len(prompt)) + [1] * len(prompt) for prompt in _PROMPTS])
_PROMPT = _PADDED[:1]
_STATES = torch.randn(2, 4, models.WIDTH, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    @cache
    def made(name):
        model = _BUILDS[name]()
        folder = convert(model, tmp_path_factory.mktemp(name), "pytorch")
        return import_bundle(folder), models.Oracle(model)

    return made


@pytest.fixture
def model(bundle):
    return bundle("interleaved")[0].load()


@pytest.mark.parametrize("name", [name for name in _BUILDS if name != "merged"])
def test_greedy_tokens_are_those_of_runs_without_a_cache(bundle, name):
    module, oracle = bundle(name)
    if name == "one_token":
        oracle = bundle("interleaved")[1]
    # Enough for the cache to outgrow its room twice.
    assert module.load().generate(_PROMPT, 20).tolist() == [oracle.continued(_PROMPTS[0], 20)]


@pytest.mark.parametrize("name", ["interleaved", "grouped", "stacked", "batch_of_one", "from_mask"])
def test_each_sample_of_a_padded_batch_goes_on_as_it_would_alone(bundle, name):
    module, oracle = bundle(name)
    output = module.load().generate(_PADDED, 6, attention_mask=_MASK)
    assert output[:, :5].equal(_PADDED)
    assert output[:, 5:].tolist() == [oracle.continued(prompt, 6)[-6:] for prompt in _PROMPTS]


def test_cross_attention_takes_the_encoders_output_and_mask(bundle):
    module, oracle = bundle("merged")
    output = module.load().generate(
        torch.tensor([[0, 5], [0, 8]]),
        6,
        encoder_hidden_states=_STATES,
        encoder_attention_mask=torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]]),
    )
    assert output.tolist() == [
        oracle.continued([0, 5], 6, states=_STATES[:1].numpy()),
        oracle.continued([0, 8], 6, states=_STATES[1:, :2].numpy()),
    ]


@pytest.mark.parametrize("name", ["interleaved", "grouped", "stacked", "merged"])
def test_a_cache_can_be_continued_in_several_ways(bundle, name):
    module, oracle = bundle(name)
    ours = {"encoder_hidden_states": _STATES[:1]} if name == "merged" else {}
    theirs = {"states": _STATES[:1].numpy()} if name == "merged" else {}
    model = module.load()

    def step(tokens, cache):
        return model.step(torch.tensor([tokens]), cache, **ours)

    _, shared = step([4], step([3, 1], None)[1])
    (_, first), (_, second) = step([1, 5], shared), step([9], shared)
    for cache_, tokens in ((first, [3, 1, 4, 1, 5, 2]), (second, [3, 1, 4, 9, 2])):
        expected = oracle.logits(tokens, **theirs)
        np.testing.assert_allclose(step([2], cache_)[0][0], expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["interleaved", "grouped", "stacked"])
def test_the_cache_grows_in_place_and_one_position_gets_logits(bundle, name):
    model, lengths = bundle(name)[0].load(), []
    model.register_forward_hook(lambda _, __, outputs: lengths.append(outputs[0].shape[1]))
    logits, before = model.step(_PROMPT)
    logits[:, 0] = -torch.inf  # As a loop does that bans a token.
    _, after = model.step(_PROMPT[:, :1], before)
    assert [x.data_ptr() for x in after] == [x.data_ptr() for x in before]
    assert lengths == [1, 1]


def test_is_causal_stands_in_only_for_a_mask_that_is_just_that(model, monkeypatch):
    attention, flags = torch.nn.functional.scaled_dot_product_attention, []

    def spy(*operands, **options):
        flags.append(options["is_causal"])
        return attention(*operands, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    model.step(_PROMPT)
    model.step(_PADDED, None, _MASK)
    assert flags == [True] * models.LAYERS + [False] * models.LAYERS


def test_samples_end_one_by_one(model):
    free = model.generate(_PADDED, 12, _MASK)[:, 5:].tolist()
    ends = [row[at] for row, at in zip(free, (0, 2, 4), strict=True)]
    kept = [row[: min(row.index(end) for end in ends if end in row) + 1] for row in free]
    longest = max(map(len, kept))
    assert min(map(len, kept)) < longest
    output = model.generate(_PADDED, 12, _MASK, eos_token_id=ends, pad_token_id=23)
    assert output[:, 5:].tolist() == [row + [23] * (longest - len(row)) for row in kept]
    assert model.generate(_PROMPT, 12, eos_token_id=ends[0]).shape == (1, 6)


def test_a_stream_gives_each_token_before_it_works_out_the_next(model):
    calls = []
    model.register_forward_hook(lambda *_: calls.append(None))
    assert next(model.stream(_PROMPT, 30)).shape == (1,)
    assert len(calls) == 1
    assert torch.is_grad_enabled()
    assert model.generate(_PROMPT, 0).equal(_PROMPT)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ((None, None, None), [0, 1, 0, 0]),
        ((0, 3, None), [0, 1, 0, 0]),
        ((1e-30, None, None), [0, 1, 0, 0]),
        ((1.0, None, None), [0.1, 0.4, 0.2, 0.3]),
        ((0.5, 99, None), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ((None, 2, None), [0, 4 / 7, 0, 3 / 7]),
        ((None, None, 0.75), [0, 4 / 9, 2 / 9, 3 / 9]),
        ((None, None, 0.0), [0, 1, 0, 0]),
    ],
)
def test_draws_follow_their_settings(bundle, settings, expected):
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log().expand(8000, -1)
    generator = torch.Generator().manual_seed(0)
    tokens = bundle("interleaved")[0].pick_tokens(logits, *settings, generator)
    np.testing.assert_allclose(tokens.bincount(minlength=4) / 8000, expected, rtol=0.2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_that_was_cast_generates(bundle, dtype):
    for name in ("grouped", "stacked"):
        logits, cache_ = bundle(name)[0].load(dtype=dtype).step(_PADDED, None, _MASK)
        assert logits.dtype == cache_[0].dtype == dtype
        assert logits.isfinite().all()


@pytest.mark.parametrize(
    ("name", "arguments", "options", "words"),
    [
        ("interleaved", (_PADDED, 1, _MASK.flip(1)), {}, "on the left"),
        ("grouped", (_PADDED, 1, _MASK.flip(1)), {}, "on the left"),
        ("own_positions", (_PADDED, 1, _MASK), {}, "can't take padding"),
        ("interleaved", (_PADDED, 1, _MASK[:1]), {}, "must cover"),
        ("interleaved", (_PADDED[0], 1), {}, r"\[batch, length\]"),
        ("interleaved", (_PADDED[:, :0], 1), {}, "at least one token"),
        ("interleaved", (_PROMPT, 1), {"top_p": 1.5}, "top_p"),
    ],
)
def test_bad_input_is_named(bundle, name, arguments, options, words):
    with pytest.raises(ValueError, match=words):
        bundle(name)[0].load().generate(*arguments, **options)
