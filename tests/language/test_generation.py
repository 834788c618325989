"""Sessions, generation, saving and the command, on a small decoder in a folder."""

import collections
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.language import CONTEXT, VOCABULARY, byte_tokenizer, decoder, tokens
from support.programs import STORED, runs_here
from typer.testing import CliRunner

import tenloom
from tenloom import ArgumentError, FormatError
from tenloom.cli.main import app
from tenloom.language.generation import Sampler, until
from tenloom.language.text import Tokenizer

TEXT = tokens(40)
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": 'Wieso ist der "Himmel" <blau>? ☀'}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    decoder("llama", initializer_range=0.03, num_hidden_layers=1).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def lm(folder):
    return tenloom.language_model(folder)


@pytest.fixture(scope="module")
def saved(lm, tmp_path_factory):
    lm.save(path := tmp_path_factory.mktemp("saved") / "small.tlm")
    return path


def test_text_is_tokenized_as_transformers_does(lm):
    theirs = byte_tokenizer()
    wanted = theirs.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)
    assert lm.tokenizer.encode_chat(MESSAGES) == wanted
    assert lm.tokenizer.encode("{{ 1 + 1 }} ☀") == theirs.encode("{{ 1 + 1 }} ☀")
    assert "".join(lm.tokenizer.stream(TEXT[:0], iter(theirs.encode("a☀b")))) == "a☀b"
    with pytest.raises(ArgumentError, match="no tools"):
        lm.generate([{"role": "tool", "content": ""}])


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.3, "seed": 1}, {"top_k": 2, "seed": 2}, {"top_p": 0.2, "seed": 3}]
)
def test_guessing_ahead_changes_no_token(lm, options, monkeypatch):
    plain, steps, step = list(lm.generate_tokens(TEXT, 300, speculate=False, **options)), [], lm._decoder.step
    monkeypatch.setattr(lm._decoder, "step", lambda *args: steps.append(args[1].size) or step(*args))
    assert list(lm.generate_tokens(TEXT, 300, **options)) == plain
    assert options or len(steps) < len(plain)


def test_the_sampler_follows_the_probabilities():
    logits = np.log(np.float32([0.05, 0.5, 0.15, 0.3]))
    for options, wanted in [
        ((1, None, None), [0.05, 0.5, 0.15, 0.3]),
        ((0.5, 2, None), [0, 25 / 34, 0, 9 / 34]),
        ((None, None, 0.9), [0, 10 / 19, 3 / 19, 6 / 19]),
        ((0, 3, 0.9), [0, 1, 0, 0]),
    ]:
        sampler = Sampler(*options, seed=0)
        counts = collections.Counter(sampler.choose(logits) for _ in range(4000))
        np.testing.assert_allclose([counts[at] / 4000 for at in range(4)], wanted, atol=0.025)
        assert set(counts) == set(np.flatnonzero(wanted))


@pytest.mark.parametrize(
    "stops, wanted", [(["cd"], "ab"), (["de", "bcdef"], "abc"), (["fgx"], "abcdefg"), (["a"], ""), ([], "abcdefg")]
)
def test_stop_strings_may_span_pieces(stops, wanted):
    assert "".join(until((piece for piece in ["abc", "de", "fg"]), stops)) == wanted


def test_a_chat_reuses_its_prefix(lm, monkeypatch):
    session, steps, step = lm.session(), [], lm._decoder.step
    first = list(lm.generate_tokens(TEXT, 5, session=session))
    assert session.tokens == TEXT + first
    wanted = list(lm.generate_tokens([*TEXT, *first[:3], 7, 7], 4))
    monkeypatch.setattr(lm._decoder, "step", lambda *args: steps.append(args[1].size) or step(*args))
    stream = lm.generate_tokens([*TEXT, *first[:3], 7, 7], session=session, speculate=False)
    assert [next(stream) for _ in wanted] == wanted and steps[0] == 2
    stream.close()
    assert session.tokens == [*TEXT, *first[:3], 7, 7, *wanted]


def test_a_text_ends_at_its_end_token_or_its_context(lm):
    whole = list(lm.generate_tokens(TEXT))
    assert len(whole) == CONTEXT - len(TEXT)
    ending = tenloom.LanguageModel(lm.model, lm._description._replace(ends=[whole[6]]))
    assert list(ending.generate_tokens(TEXT)) == whole[: whole.index(whole[6])]
    with pytest.raises(ArgumentError, match=f"context of {CONTEXT}"):
        list(lm.generate_tokens(TEXT, CONTEXT))


@pytest.mark.parametrize(
    "bad, message",
    [([1, VOCABULARY], "258 is out of range"), ([-1], "-1 is out of range"), ([], "no tokens"),
     ("hi", "the tokens are"), ([1.0], "the tokens are"), ([1] * CONTEXT, "past the model's context")],
)  # fmt: skip
def test_bad_tokens_leave_sessions_whole(lm, bad, message):
    first, second = lm.session(), lm.session()
    first.feed(TEXT[:9])
    second.feed(TEXT[:3])
    with pytest.raises(ArgumentError, match=message):
        lm.feed([first, second], [TEXT[:2], bad])
    np.testing.assert_array_equal(first.feed(TEXT[9:]), second.feed(TEXT[3:]))


def test_so_does_an_interruption_between_chunks(lm, monkeypatch):
    session, step = lm.session(), lm._decoder.step
    session.feed(TEXT[:9])

    def interrupted(*args):
        step(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(lm._decoder, "step", interrupted)
        session.feed([5, 6, 7])
    np.testing.assert_array_equal(session.fork().feed(TEXT[9:]), lm.session().feed(TEXT))


def test_threads_share_a_model(lm):
    def generated(seed):
        return list(lm.generate_tokens(tokens(30 * seed + 1, seed), 20))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(generated, range(8))) == list(map(generated, range(8)))


def test_a_saved_model_needs_neither_pytorch_nor_transformers(lm, saved):
    program = f"""if True:
        import json, sys
        sys.modules["torch"] = sys.modules["transformers"] = None
        import tenloom
        models = [each({str(saved)!r}) for each in (tenloom.load, tenloom.language_model)]
        print(json.dumps(["".join(each.generate("Why?", 30)) for each in models]))
    """
    text = "".join(lm.generate("Why?", 30))
    assert text and json.loads(subprocess.check_output([sys.executable, "-c", program])) == [text, text]
    with pytest.raises(ArgumentError, match="weights= does not apply"):
        tenloom.language_model(saved, weights="int4")


def test_the_command(lm, saved):
    options = ["--max-tokens", "12", "--no-chat", "--temperature", "0.8", "--seed", "4"]
    result = CliRunner().invoke(app, ["generate", str(saved), "Why?", *options])
    wanted = "".join(lm.generate("Why?", 12, chat=False, temperature=0.8, seed=4))
    assert result.exit_code == 0 and result.stdout_bytes.decode() == (wanted + "\n").replace("\n", os.linesep)


def test_a_repositorys_code_does_not_run(tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(FormatError, match="trust_remote_code"):
        tenloom.language_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_format_1_still_loads():
    """The sample is for a baseline x86-64 CPU. Never make it again: it stands for what users keep."""
    sample = Path(__file__).with_name("format_1.tlm")
    if not runs_here(STORED):
        with pytest.raises(tenloom.TargetError, match="built for x86_64"):
            tenloom.load(sample)
        return
    lm = tenloom.load(sample)
    assert list(lm.generate_tokens(lm.tokenizer.prompt("Why?", None), 6)) == [28, 66, 233, 142, 240, 256]


@pytest.mark.parametrize("template", ["{% for %}", "{{ 'Say: ' + messages[0].content }}", "{{ messages.pop() }}"])
def test_a_chat_template_that_fails_is_named(template):
    tokenizer = Tokenizer(byte_tokenizer().backend_tokenizer.to_str(), template, {})
    with pytest.raises(ArgumentError, match="chat template fails on these messages"):
        tokenizer.encode_chat([{"role": "user", "content": None}])


def test_a_batch_in_the_wrong_form_is_refused(lm):
    with pytest.raises(ArgumentError, match="the tokens are"):
        lm.session().feed([[1, 2], [3]])
    with pytest.raises(ArgumentError, match="a list of tokens for each"):
        lm.feed([lm.session()], iter([[1]]))
