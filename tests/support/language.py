"""Small decoders with random weights, and a tokenizer of bytes."""

import numpy as np

from support.needs import needs_package

VOCABULARY, CONTEXT = 258, 400
TEMPLATE = (
    "{% for message in messages %}\n{% if message.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}\n"
    "{{ bos_token }}{{ message.role }}: {% generation %}{{ message.content | tojson }}{% endgeneration %}"
    "{{ eos_token }}\n{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def decoder(kind, **changes):
    torch, transformers = needs_package("torch"), needs_package("transformers")
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 64, "num_hidden_layers": 2, "intermediate_size": 96}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": CONTEXT}
    tokens = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **{"initializer_range": 0.2} | sizes | tokens | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def eager_logits(module, tokens):
    torch = needs_package("torch")
    with torch.no_grad():
        return module(torch.tensor(np.array([tokens]))).logits[0].float().numpy()


def byte_tokenizer():
    library, transformers = needs_package("tokenizers"), needs_package("transformers")
    alphabet = sorted(library.pre_tokenizers.ByteLevel.alphabet())
    own = library.Tokenizer(library.models.BPE({each: at for at, each in enumerate(alphabet)}, []))
    own.pre_tokenizer, own.decoder = (
        library.pre_tokenizers.ByteLevel(add_prefix_space=False),
        library.decoders.ByteLevel(),
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=count).tolist()
