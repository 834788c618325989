"""Text to tokens and back, and chat templates. It needs `tokenizers` and Jinja, but not `transformers`."""

from __future__ import annotations

import datetime
import functools
import json
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from tenloom.base.errors import ArgumentError
from tenloom.base.extras import imported

# They mark what the assistant says, for training.
_TRAINING_TAGS = re.compile(r"(\{%-?)\s*(?:end)?generation\s*(-?%\})")


def _refuse(message: str) -> NoReturn:
    raise ArgumentError.here(f"the model's chat template refuses these messages: {message}")


class Tokenizer:
    """Converts between text and token ids. `definition` is the text of a `tokenizer.json`."""

    def __init__(self, definition: str, template: str | None, special: Mapping[str, Any]) -> None:
        self._definition, self._template, self._special = definition, template, special

    @functools.cached_property
    def _library(self) -> Any:
        tokenizer = imported("tokenizers", "language").Tokenizer.from_str(self._definition)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @functools.cached_property
    def _chat(self) -> Any:
        if self._template is None:
            raise ArgumentError.here("this model has no chat template", "Give the prompt as plain text.")
        # A template comes with the model, so it gets no access to Python.
        sandbox = imported("jinja2.sandbox", "language").ImmutableSandboxedEnvironment
        environment = sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        environment.globals |= {
            "raise_exception": _refuse,
            "strftime_now": lambda x: datetime.datetime.now().strftime(x),
        }
        return environment.from_string(_TRAINING_TAGS.sub(r"\1 set _ = none \2", self._template))

    def encode(self, text: str) -> list[int]:
        """Return the token ids of a text, with the model's special tokens, such as BOS."""
        return list(self._library.encode(text).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of some token ids, without the special tokens."""
        return str(self._library.decode(list(map(int, tokens))))

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        """Apply the chat template to messages with a `role` and a `content`, and return the token ids of the prompt."""
        if not all(isinstance(each, Mapping) and "role" in each for each in messages):
            raise ArgumentError.here("a message has no role", 'Give ones like {"role": "user", "content": "Hello"}.')
        given = {"messages": list(messages), "add_generation_prompt": True, "tools": None, "documents": None}
        try:
            text = self._chat.render({**self._special, **given})
        except (imported("jinja2", "language").TemplateError, TypeError) as error:
            raise ArgumentError.here(f"the model's chat template fails on these messages: {error}") from error
        return list(self._library.encode(text, add_special_tokens=False).ids)

    def prompt(self, prompt: Any, chat: bool | None) -> Any:
        """Return the tokens of a string, a list of messages or a list of tokens."""
        if isinstance(prompt, str):
            is_message = self._template is not None if chat is None else chat
            return self.encode_chat([{"role": "user", "content": prompt}]) if is_message else self.encode(prompt)
        is_chat = isinstance(prompt, list | tuple) and any(isinstance(each, Mapping) for each in prompt)
        if chat not in (None, is_chat):
            raise ArgumentError.here(f"chat is {chat}, but the prompt is {'messages' if is_chat else 'tokens'}")
        return self.encode_chat(prompt) if is_chat else prompt

    def stream(self, prompt: Sequence[int], tokens: Iterator[int]) -> Generator[str, None, None]:
        """Yield the text of the tokens after a prompt, in whole characters."""
        decoder = imported("tokenizers.decoders", "language").DecodeStream(list(prompt[-8:]), skip_special_tokens=True)
        for token in tokens:
            if piece := decoder.step(self._library, token):
                yield piece
