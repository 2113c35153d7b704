"""The OpenAI protocol, through the official client.

That client's types are generated from the published specification, and here it validates every
reply against them.
"""

import json
import socket
import threading
import time

import httpx
import openai
import pytest
import torch
import uvicorn
from starlette.applications import Starlette
from transformers import AutoTokenizer

from recirc_core import Loops, Recirculation
from recirc_core.api.openai.routes import OpenAiRoutes
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.context import Context
from recirc_core.jobs import Progress, finish
from recirc_core.results.completions import Completion, Completions
from recirc_core.results.requests import Request
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.service import Service
from recirc_core.setting_parser import parse_after_model_name, write_model_name
from recirc_core.storage.cache import DiskCache
from tests import definition

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("openai"),
]

KEY = "ada:open: sesame"
STRONG = Recirculation(4, 1, 0.6)
PROMPT = "The keeper of the light saw a boat"
MESSAGES = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": PROMPT}]},
]


@pytest.fixture(scope="module")
def service(checkpoint, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECIRC_HOME", str(tmp_path_factory.mktemp("home")))
        service = Service(Catalog([checkpoint(), checkpoint(chats=True), "/no/such/model"]))
    yield service
    service.close()


@pytest.fixture(scope="module")
def address(service):
    routes = OpenAiRoutes(service, [("ada", "open: sesame")], on_request=lambda _: None)
    server = uvicorn.Server(uvicorn.Config(Starlette(routes=[routes.mount()]), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def client(address):
    options = {"max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=address, api_key=KEY, **options) as client:
        yield client


@pytest.fixture(scope="module")
def tokenizer(checkpoint):
    return AutoTokenizer.from_pretrained(checkpoint())


@pytest.fixture
def complete(client, checkpoint):
    def create(**options):
        usual = {"model": f"{checkpoint()}@4:1:0.6", "prompt": PROMPT, "temperature": 0}
        return client.completions.create(**usual | options)

    return create


@pytest.fixture
def chat(client, checkpoint):
    def create(**options):
        usual = {"model": f"{checkpoint(chats=True)}@4:1:0.6", "messages": MESSAGES}
        return client.chat.completions.create(**usual | {"max_tokens": 12} | options)

    return create


@pytest.fixture
def post(address, checkpoint):
    """Asks for a completion with no client, whose types are stricter than the specification."""

    def send(**options):
        body = {"model": f"{checkpoint()}@4:1:0.6", "prompt": PROMPT, "temperature": 0} | options
        headers = {"Authorization": f"Bearer {KEY}"}
        return httpx.post(f"{address}/completions", json=body, headers=headers)

    return send


def test_every_listed_model_answers(client, checkpoint):
    names = [model.id for model in client.models.list()]
    assert names[0] == checkpoint()
    assert names[1].startswith(f"{checkpoint()}@")
    assert "/no/such/model" not in names
    for name in names:
        assert client.models.retrieve(name).id == name
        assert client.completions.create(model=name, prompt="A", max_tokens=1).model == name


@pytest.mark.parametrize(
    "setting",
    [
        Recirculation(4, 1, -1e-5),
        Loops([Recirculation(2, 0, 0.3, "convex", 4), Recirculation(4, 1, 0.4)], passes=2),
    ],
)
def test_a_setting_comes_back_from_a_models_name(setting):
    _, written = write_model_name("a/b", setting).split("@")
    assert parse_after_model_name(written, layers=6) == setting
    assert parse_after_model_name(written.replace("+", ","), layers=6) == setting


def test_chat_answers_as_both_sides_of_a_comparison_do(chat, chat_model, checkpoint):
    sampling = {"temperature": 0.2, "top_p": 0.9, "seed": 7}
    request = Request(
        prompt=PROMPT, system="Be brief.", setting=STRONG, max_new_tokens=12, **sampling
    )
    run = finish(run_request(Context(chat_model, DiskCache(None)), request))
    assert run.answers.parting is not None
    plain = chat(model=checkpoint(chats=True), **sampling)
    assert plain.choices[0].message.content == run.answers.plain.text

    reply = chat(**sampling, n=2, frequency_penalty=0, user="anyone")
    first, second = reply.choices
    assert first.message.content == run.answers.recirculated.text != second.message.content
    assert first.finish_reason == "length"
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (run.prompt_tokens, 24)
    assert chat().choices[0].message.content != chat().choices[0].message.content


def test_a_chat_stream_adds_up_to_the_whole_reply(chat):
    options = {"seed": 1, "n": 2, "logprobs": True, "top_logprobs": 3}
    whole = chat(**options)
    *chunks, last = chat(**options, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage) == ([], whole.usage)
    for choice in whole.choices:
        parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert parts[0].delta.role == "assistant"
        assert "".join(part.delta.content for part in parts) == choice.message.content
        assert [part.finish_reason for part in parts if part.finish_reason] == ["length"]
        tokens = [token for part in parts for token in part.logprobs.content]
        assert tokens == choice.logprobs.content
        assert {len(token.top_logprobs) for token in tokens} == {3}
        spelt = bytes(byte for token in tokens for byte in token.bytes).decode(errors="replace")
        assert spelt.rstrip("\ufffd") == choice.message.content


def test_echoed_and_written_probabilities_are_the_definitions(post, model, stock, tokenizer):
    ids = tokenizer.encode(PROMPT)
    whole = ids + model.generate(ids, STRONG, 4)
    expected = definition.first_pass_logits(stock, whole[:-1], STRONG).log_softmax(-1)
    for prompt in (PROMPT, ids):
        (choice,) = post(prompt=prompt, echo=True, logprobs=2, max_tokens=4).json()["choices"]
        first, *others = choice["logprobs"]["token_logprobs"]
        assert first is None
        of_tokens = expected[torch.arange(len(others)), whole[1:]]
        assert others == pytest.approx(of_tokens.tolist(), abs=1e-4)
        best = [max(top.values()) for top in choice["logprobs"]["top_logprobs"][1:]]
        assert best == pytest.approx(expected.amax(-1).tolist(), abs=1e-4)

    assert post(prompt="a\r\nb", echo=True, max_tokens=0).json()["choices"][0]["text"] == "a\r\nb"
    (choice,) = post(echo=True, logprobs=0, max_tokens=0).json()["choices"]
    assert choice["text"] == PROMPT == "".join(choice["logprobs"]["tokens"])
    starts = zip(choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"], strict=True)
    assert all(PROMPT.startswith(token, offset) for token, offset in starts)


def test_no_part_of_a_stop_text_is_ever_sent(complete, post, monkeypatch):
    whole = complete(max_tokens=12, logprobs=0).choices[0]
    # This begins inside one token, and ends inside a later one.
    start = whole.logprobs.text_offset[5] - 1
    stop = whole.text[start : whole.logprobs.text_offset[7] + 1]
    before = whole.text[: whole.text.index(stop)]
    stopped = complete(max_tokens=12, stop=["never there", stop]).choices[0]
    assert (stopped.text, stopped.finish_reason) == (before, "stop")
    unfinished = complete(max_tokens=12, stop=whole.text[-3:] + "never there").choices[0]
    assert (unfinished.text, unfinished.finish_reason) == (whole.text, "length")

    # With no wait between its looks, a stream sees the answer after nearly every token.
    monkeypatch.setattr("recirc_core.serving.scheduler.TURN_SECONDS", 0)
    monkeypatch.setattr("recirc_core.serving.job_table.TURN_SECONDS", 0)
    *events, end = post(max_tokens=12, stop=stop, stream=True).text.strip().split("\n\n")
    assert end == "data: [DONE]"
    parts = [json.loads(event.removeprefix("data: "))["choices"][0] for event in events]
    assert "".join(part["text"] for part in parts) == before
    assert [part["finish_reason"] for part in parts] == [None] * (len(parts) - 1) + ["stop"]


def test_the_harness_scores_and_writes_through_it(address, checkpoint, model, tokenizer):
    from lm_eval.api.instance import Instance
    from lm_eval.models.openai_completions import LocalCompletionsAPI

    harness = LocalCompletionsAPI(
        base_url=f"{address}/completions",
        model=f"{checkpoint()}@4:1:0.6",
        tokenizer=checkpoint(),
        tokenizer_backend="huggingface",
        add_bos_token=True,
        batch_size=2,
        header={"Authorization": f"Bearer {KEY}"},
    )
    pairs = [("The keeper saw", " a boat"), ("It was", " late in the day")]
    scored = harness.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in pairs])
    for (context, continuation), (log_probability, _) in zip(pairs, scored, strict=True):
        losses = model.token_losses(tokenizer.encode(context + continuation), STRONG)
        expected = -losses[len(tokenizer.encode(context)) - 1 :].sum()
        assert log_probability == pytest.approx(float(expected), abs=1e-3)

    request = Instance("generate_until", {}, (PROMPT, {"until": ["\0"], "max_gen_toks": 4}), 0)
    expected = tokenizer.decode(model.generate(tokenizer.encode(PROMPT), STRONG, 4))
    assert harness.generate_until([request]) == [expected.rstrip("\ufffd")]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("options", "status", "code", "cause"),
    [
        ({"model": "gpt-4"}, 404, "model_not_found", "not offered here"),
        ({"temperature": 3}, 400, None, "temperature: Input should be less than or equal to 2"),
        ({"presence_penalty": 1}, 400, "unsupported_parameter", "presence_penalty"),
        ({"prompt": [5] * 2040}, 400, "context_length_exceeded", "2,040 tokens"),
        ({"prompt": [5, 400]}, 400, None, "token id"),
        ({"prompt": ["a"] * 65, "n": 2}, 400, None, "128 answers"),
    ],
)
def test_a_bad_completion_gets_the_protocols_error(complete, options, stream, status, code, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as raised:
        complete(**options, stream=stream)
    assert (raised.value.status_code, raised.value.code) == (status, code)
    assert raised.value.body.keys() == {"message", "type", "param", "code"}


def test_other_mistakes_are_named_too(client, chat, checkpoint, address):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a"}}]}
    for options, cause in [
        ({"model": f"{checkpoint(chats=True)}@9:1:0.1"}, "layers 0 to 5"),
        ({"model": f"{checkpoint(chats=True)}@4:1"}, "SOURCE:DESTINATION:ALPHA"),
        ({"model": checkpoint()}, "no chat template"),
        ({"messages": [picture]}, "messages.0.content.0.type"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}, *MESSAGES]}, "calls of tools"),
        ({"messages": MESSAGES[:1]}, "must be the user"),
        ({"tools": [{"type": "function", "function": {"name": "a"}}]}, "not support tools"),
    ]:
        with pytest.raises(openai.APIStatusError, match=cause):
            chat(**options)
    with pytest.raises(openai.NotFoundError, match="answers GET /v1/models"):
        client.embeddings.create(model="a", input="a")
    for key in ("ada", "ada:open", "bob:open: sesame"):
        with pytest.raises(openai.AuthenticationError, match="NAME:PASSWORD"):
            client.with_options(api_key=key).models.list()
    for kind, cause in [("text/plain", "Content-Type"), ("application/json", "JSON object")]:
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": kind}
        reply = httpx.post(f"{address}/completions", content="{", headers=headers)
        assert reply.status_code == 400
        assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_stops_its_job(complete, monkeypatch, stream):
    begun = Completions((Completion("So far", (), None),), 1, 1)
    closed = threading.Event()

    def endless(context, request):
        try:
            while True:
                time.sleep(0.01)
                yield Progress("Writing", so_far=begun)
        finally:
            closed.set()

    monkeypatch.setattr("recirc_core.serving.service.complete", endless)
    if stream:
        with complete(stream=True) as reply:
            assert next(reply.response.iter_lines()).startswith("data: ")
    else:
        with pytest.raises(openai.APITimeoutError):
            complete(timeout=1)
    # A job that nobody watches would end by itself, but only after thirty seconds.
    assert closed.wait(10)


def test_a_client_has_the_limits_of_a_visitor_and_hears_of_a_fault(complete, monkeypatch):
    monkeypatch.setattr("recirc_core.serving.service.complete", lambda *_, **__: 1 / 0)
    with pytest.raises(openai.InternalServerError, match="ZeroDivisionError"):
        complete()
    monkeypatch.setattr("recirc_core.serving.job_table.JOBS_FOR_A_VISITOR", 0)
    with pytest.raises(openai.RateLimitError, match="jobs running"):
        complete()
