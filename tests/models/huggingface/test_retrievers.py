"""Sentence encoders as models of pairs, against the library's own embeddings and cosine."""

import json
import pickle
from unittest.mock import patch

import pytest
import torch
import transformers as hf
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.util import cos_sim
from small import SENTENCES, TEXT, network, saved, words
from support import brute_force

import chunkwise as cw
from chunkwise.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:The model did not read")
QUERY = "Why is the plot dull?"
ASKED = {"passage": TEXT, "query": QUERY}
PROMPTS = {"query": "query: ", "document": "the plot: "}


@pytest.fixture
def body(tmp_path):
    return str(saved(tmp_path / "body", network(auto=hf.AutoModel), words(model_max_length=64)))


@pytest.fixture
def encoder(body):
    return SentenceTransformer(body, device="cpu", local_files_only=True)


def truth(query, document, sentences=SENTENCES):
    def value(kept):
        text = " ".join(it for at, it in enumerate(sentences) if at in kept)
        return cos_sim(query(QUERY), document(text)).item()

    return pytest.approx(brute_force(value, len(sentences)), abs=1e-5)


def explain(encoder, given=ASKED, **options):
    return cw.explain(cw.load_model(encoder, outputs="similarity", **options), given, hold="query")


def unread(e):
    return [span.of(e.text) for span in e.unread]


def test_values_are_those_of_plain_calls(encoder):
    with patch.object(encoder, "encode", wraps=encoder.encode) as encode:
        e = explain(encoder.train())
    assert [it for call in encode.call_args_list for it in call.args[0]].count(QUERY) == 1
    assert (e.scale, encoder.training, unread(e)) == ("score", True, [])
    assert e.values == truth(encoder.encode, encoder.encode)
    model = cw.load_model(encoder, outputs="similarity")
    assert model.traits.is_smooth
    assert not cw.load_model(lambda it: encoder.encode(it), outputs="similarity").traits.is_smooth


def test_each_side_has_its_own_prompt(encoder):
    plain = explain(encoder)
    encoder.prompts = PROMPTS
    e = explain(encoder)
    assert e.values == truth(encoder.encode_query, encoder.encode_document) != plain.values
    assert ("query prompt", "query: ") in e.model.details
    model = cw.load_model(encoder, outputs="similarity")
    assert cw.explain(model, (QUERY, TEXT), fixed="first").values == pytest.approx(e.values)
    assert explain(encoder.encode).values == pytest.approx(plain.values)
    with pytest.raises(cw.InputError, match='name one field "query"'):
        cw.explain(model, {"a": QUERY, "b": TEXT})


def test_a_default_prompt_serves_where_there_is_no_other(encoder):
    encoder.prompts, encoder.default_prompt_name = {"sts": "the cast: "}, "sts"
    assert explain(encoder).values == truth(encoder.encode, encoder.encode)


@pytest.mark.parametrize("by", ["sentence", "word", "token"])
def test_a_prompt_takes_up_some_of_the_window(encoder, by):
    encoder.prompts, encoder.max_seq_length = PROMPTS, 15  # a prompt, and two sentences
    model = cw.load_model(encoder, outputs="similarity")
    e = cw.explain(model, {"query": QUERY, "passage": TEXT}, hold="query", by=by, budget=200)
    assert unread(e) == ["It ends. Why not?"]
    assert "".join(it.text for it in e.chunks).replace(" ", "") == "Thecastissuperb.Theplotisdull."
    if by == "sentence":
        assert e.values == truth(encoder.encode_query, encoder.encode_document, SENTENCES[:2])


def test_windows_and_their_limits(encoder):
    encoder.max_seq_length = 12
    model = cw.load_model(encoder, outputs="similarity")
    e = cw.explain(model, ASKED, hold="query", long="windows")
    assert (unread(e), len(e.windows), len(e.chunks)) == ([], 2, 4)
    assert unread(cw.explain(model, (TEXT, TEXT))) == ["It ends. Why not?"] * 2
    with pytest.raises(cw.InputError, match="at most 12 tokens"):
        explain(encoder, window=13)
    encoder.max_seq_length = 64
    with pytest.raises(cw.ModelError, match="reads past its window"):
        cw.explain(model, ASKED, hold="query")
    assert explain(encoder, window=12).values == truth(*[encoder.encode] * 2, SENTENCES[:2])


def test_a_router_has_a_network_and_a_window_for_each_side(body, tmp_path):
    def route(limit):
        last = modules.Dense(16, 8)
        return [modules.Transformer(body, max_seq_length=limit), modules.Pooling(16), last]

    torch.manual_seed(0)
    router = modules.Router.for_query_document(route(40), route(12))
    encoder = SentenceTransformer(modules=[router], device="cpu")
    encoder.save(folder := str(tmp_path / "routed"), create_model_card=False)
    e = explain(folder)
    assert e.values == truth(encoder.encode_query, encoder.encode_document, SENTENCES[:2])
    before = cw.load_model(folder, outputs="similarity").cache_keys()
    router.sub_modules["query"][2].linear.bias.data += 1
    encoder.save(folder, create_model_card=False)
    assert not set(before) & set(cw.load_model(folder, outputs="similarity").cache_keys())


def test_a_folder_on_the_command_line_and_in_a_cache(encoder, tmp_path, capsys):
    encoder.prompts = PROMPTS
    encoder.save(folder := str(tmp_path / "saved"), create_model_card=False)
    flags = ["--model", folder, "--outputs", "similarity", "--fixed", "first", "--json"]
    with pytest.raises(SystemExit, match="0"):
        main(["explain", QUERY, "--pair", TEXT, *flags])
    e = cw.Explanation.from_json(capsys.readouterr().out)
    assert e.values == truth(encoder.encode_query, encoder.encode_document)
    first, again = (explain(folder, cache=tmp_path / "answers") for _ in range(2))
    assert again.calls < first.calls / 2
    copied = pickle.loads(pickle.dumps(cw.load_model(folder, outputs="similarity")))  # for workers
    assert cw.explain(copied, ASKED, hold="query").values == pytest.approx(e.values)


def test_half_precision_is_allowed_for(encoder):
    exact, rounded = explain(encoder), explain(encoder.bfloat16())
    assert 0 < abs(rounded.values - exact.values).max() < 3 * rounded.stderr.min() < 0.01


def test_another_measure_of_similarity_is_pointed_out(encoder):
    encoder.similarity_fn_name = "dot"
    with pytest.warns(cw.ChunkwiseWarning, match="own similarity is 'dot'"):
        explain(encoder)
    encoder.append(modules.Normalize())
    assert not cw.load_model(encoder, outputs="similarity").traits.cautions


def test_what_a_folder_may_not_hold(encoder, body, tmp_path):
    with pytest.raises(cw.ModelError, match=r"has no modules\.json"):
        explain(body)
    with pytest.raises(cw.ModelError, match='set `outputs="similarity"`'):
        cw.load_model(encoder)
    encoder.append(modules.Dense(16, 8))
    encoder.save(str(folder := tmp_path / "saved"), create_model_card=False)
    (folder / "2_Dense/model.safetensors").unlink()
    torch.save(encoder[2].state_dict(), folder / "2_Dense/pytorch_model.bin")
    with pytest.raises(cw.ModelError, match="pickled weights in '2_Dense'"):
        explain(folder)
    assert explain(folder, allow_pickle=True).values == truth(encoder.encode, encoder.encode)
    (folder / "modules.json").write_text(json.dumps([{"path": "", "type": "own.Module"}]))
    with pytest.raises(cw.ModelError, match="runs its own code"):
        explain(folder)
