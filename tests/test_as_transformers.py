"""`as_transformers`, against the definition, and within the tools that take such a model."""

import copy
from unittest import mock

import pytest
import torch
import transformers
from transformers import AutoTokenizer, LogitsProcessor, StoppingCriteria, TextIteratorStreamer

from recirc_core import Loops, Recirculation, load
from recirc_core.engine.graphs import GraphPool
from tests import definition, tiny
from tests.definition import largest_error
from tests.engine.helpers import EVERY_FAMILY, ROUNDING
from tests.engine.recording import capture_by_recording

STRONG = Recirculation(4, 1, 0.6, ramp=5)
SEVERAL = Loops([Recirculation(2, 0, 0.3), Recirculation(4, 1, 0.4)], passes=2)
TEXTS = [tiny.random_ids(length, seed=length) for length in (11, 3, 7)]
FIXED_LENGTH = {"max_new_tokens": 10, "eos_token_id": None, "pad_token_id": tiny.PAD}


@pytest.fixture(scope="module")
def loaded(checkpoint):
    return load(checkpoint(), "cpu")


@pytest.fixture(scope="module")
def twin(loaded):
    return loaded.as_transformers(STRONG)


@pytest.fixture(scope="module")
def tokenizer(checkpoint):
    return AutoTokenizer.from_pretrained(checkpoint())


def padded(texts, side="left"):
    rows = [torch.tensor(text) for text in texts]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids != tiny.PAD).long()}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("setting", [STRONG, None], ids=["recirculated", "plain"])
def test_forward_gives_the_definitions_logits_and_loss_in_a_padded_batch(
    loaded, stock, setting, side
):
    batch = padded(TEXTS, side)
    is_real = batch["attention_mask"].bool()
    labels = batch["input_ids"].masked_fill(~is_real, -100)
    output = loaded.as_transformers(setting)(**batch, labels=labels)

    expected = torch.cat([definition.first_pass_logits(stock, text, setting) for text in TEXTS])
    assert largest_error(output.logits[is_real], expected) < ROUNDING
    losses = torch.cat([definition.losses(stock, text, setting) for text in TEXTS])
    assert output.loss == pytest.approx(float(losses.mean()), abs=ROUNDING)


@pytest.mark.parametrize("family", EVERY_FAMILY)
@pytest.mark.slow
def test_a_padded_batch_decodes_as_each_text_does_alone(checkpoint, family):
    loaded = load(checkpoint(family), "cpu")
    for setting in (STRONG, SEVERAL) if family == "gemma3" else (STRONG,):
        twin = loaded.as_transformers(setting, "exact")
        options = {"return_dict_in_generate": True, "output_logits": True, **FIXED_LENGTH}
        written = twin.generate(**padded(TEXTS), **options)
        for item, text in enumerate(TEXTS):
            whole = torch.tensor([text + written.sequences[item, -10:].tolist()])
            decoded = torch.stack(written.logits)[:, item]
            assert largest_error(decoded, twin(whole).logits[0, -11:-1]) < ROUNDING


def test_decoding_reads_each_token_once_and_agrees_with_our_own(loaded, twin):
    columns = []

    def count(module, arguments, options):
        columns.append(options["input_ids"].shape[1])

    with twin.register_forward_pre_hook(count, with_kwargs=True):
        written = twin.generate(torch.tensor(TEXTS[:1]), **FIXED_LENGTH)
    assert columns == [11] + [1] * 9
    assert written[0, 11:].tolist() == loaded.generate(TEXTS[0], STRONG, 10)
    assert written[0, 11:].tolist() != loaded.generate(TEXTS[0], None, 10)


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "top_k": 20, "num_return_sequences": 2},
        {"num_beams": 3, "repetition_penalty": 1.3},
    ],
    ids=["sampling", "beams"],
)
@pytest.mark.slow
def test_the_cache_changes_no_answer(twin, options):
    def written(use_cache):
        torch.manual_seed(0)
        return twin.generate(**padded(TEXTS[1:]), **options, **FIXED_LENGTH, use_cache=use_cache)

    assert torch.equal(written(use_cache=True), written(use_cache=False))


def test_a_returned_cache_goes_on_and_grows(twin):
    ids = torch.tensor([tiny.random_ids(20)])
    first = twin(ids[:, :3])
    for cache in (copy.deepcopy(first.cache), first.cache):
        rest = copy.deepcopy(twin)(ids[:, 3:], past_key_values=cache)
        assert largest_error(rest.logits, twin(ids).logits[:, 3:]) < ROUNDING


def test_it_knows_its_size_and_its_place(twin, stock):
    assert twin.num_parameters() == stock.num_parameters()
    assert next(twin.parameters()).device == twin.to("cpu").device


@pytest.mark.slow
def test_a_graph_decodes_a_padded_batch_and_is_given_back(checkpoint):
    loaded = load(checkpoint(), "cpu")
    twin = loaded.as_transformers(STRONG)
    batches = [padded(TEXTS), padded(TEXTS[::-1])]
    expected = [twin.generate(**batch, **FIXED_LENGTH) for batch in batches]
    graphs = loaded._current().graphs = GraphPool(capture_by_recording)
    for batch, answers in zip(batches, expected, strict=True):
        assert torch.equal(twin.generate(**batch, **FIXED_LENGTH), answers)
        assert len(graphs.idle) == 1


def test_processors_stopping_criteria_and_streamers_take_part(twin, tokenizer):
    class OnlyEven(LogitsProcessor):
        def __call__(self, ids, scores):
            scores[:, 1::2] = -torch.inf
            return scores

    class AfterFour(StoppingCriteria):
        def __call__(self, ids, scores, **_):
            return torch.tensor([ids.shape[1] == 11 + 4])

    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True)
    hooks = {"logits_processor": [OnlyEven()], "stopping_criteria": [AfterFour()]}
    answer = twin.generate(torch.tensor(TEXTS[:1]), streamer=streamer, **hooks, **FIXED_LENGTH)
    assert [token % 2 for token in answer[0, 11:].tolist()] == [0] * 4
    assert "".join(streamer) == tokenizer.decode(answer[0, 11:])

    ids = torch.tensor(TEXTS[:1])
    whole = twin.generate(ids, **FIXED_LENGTH)
    stop = next(text for text in map(tokenizer.decode, whole[0, 11:-1]) if text.strip().isalpha())
    cut = twin.generate(ids, stop_strings=[stop], tokenizer=tokenizer, **FIXED_LENGTH)
    assert cut.shape[1] < whole.shape[1]
    assert stop in tokenizer.decode(cut[0, -1])


@pytest.mark.slow
def test_a_pipeline_writes_the_recirculated_answers(loaded, twin, tokenizer):
    prompts = ["The keeper of the light", "A boat"]
    with mock.patch("transformers.pipelines.base.logger") as log:
        pipeline = transformers.pipeline(
            "text-generation", model=twin, tokenizer=tokenizer, device="cpu"
        )
    log.error.assert_not_called()
    options = {"max_new_tokens": 6, "do_sample": False, "return_tensors": True}
    for prompt, (output,) in zip(prompts, pipeline(prompts, batch_size=2, **options), strict=True):
        expected = loaded.generate(tokenizer.encode(prompt), STRONG, 6)
        assert output["generated_token_ids"][-6:] == expected


@pytest.mark.slow
def test_the_harness_scores_and_writes_with_it(loaded, twin, tokenizer):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    harness = HFLM(twin, tokenizer=tokenizer, batch_size=2, add_bos_token=True)
    pairs = [("The keeper saw", " a boat"), ("It was", " late in the day")]
    scored = harness.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in pairs])
    for (context, continuation), (log_probability, _) in zip(pairs, scored, strict=True):
        losses = loaded.token_losses(tokenizer.encode(context + continuation), STRONG)
        expected = -losses[len(tokenizer.encode(context)) - 1 :].sum()
        assert log_probability == pytest.approx(float(expected), abs=1e-3)

    options = {"until": ["\0"], "max_gen_toks": 4}
    requests = [Instance("generate_until", {}, (context, options), 0) for context, _ in pairs]
    for (context, _), answer in zip(pairs, harness.generate_until(requests), strict=True):
        assert answer == tokenizer.decode(loaded.generate(tokenizer.encode(context), STRONG, 4))
    assert harness.get_model_info()["model_dtype"] == torch.float32


IDS = torch.tensor(TEXTS[:1])


@pytest.mark.parametrize(
    ("attempt", "name"),
    [
        (lambda twin: twin(inputs_embeds=torch.zeros(1, 2, 32)), "inputs_embeds"),
        (lambda twin: twin(IDS, output_hidden_states=True), "output_hidden_states"),
        (lambda twin: twin(IDS, position_ids=torch.arange(1, 12)[None]), "position_ids"),
        (lambda twin: twin(IDS, torch.ones(1, 1, 11, 11)), "attention_mask"),
        (lambda twin: twin(IDS, cache=transformers.DynamicCache()), "DynamicCache"),
        (lambda twin: twin(IDS + tiny.VOCABULARY), "from 0 to 399"),
        (lambda twin: twin.generate(**padded(TEXTS, "right"), **FIXED_LENGTH), "Pad on the left"),
        (
            lambda twin: twin.generate(IDS, prompt_lookup_num_tokens=2, max_length=20),
            "prompt lookup",
        ),
        (lambda twin: twin.generate(IDS, cache_implementation="static"), "cache_implementation"),
        (lambda twin: twin(IDS, torch.arange(22)[None] != 2, cache=twin(IDS).cache), "other than"),
        (lambda twin: twin(IDS).cache.crop(2), "cropped"),
        (lambda twin: twin.state_dict(), "state_dict"),
        (lambda twin: twin.train(), "training"),
        (lambda twin: twin.half(), "another device or dtype"),
        (lambda twin: twin.to("meta"), "another device or dtype"),
        (lambda twin: twin.save_pretrained("nowhere"), "save_pretrained"),
    ],
)
def test_what_cannot_work_is_refused_by_name(twin, attempt, name):
    with pytest.raises(ValueError, match=name):
        attempt(twin)


def test_a_cache_of_the_plain_model_is_refused(loaded, twin):
    plain_cache = loaded.as_transformers(None)(IDS).cache
    with pytest.raises(ValueError, match="another model or setting"):
        twin(IDS, cache=plain_cache)
