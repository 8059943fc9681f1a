"""Language models with random weights and a vocabulary of a few words, made without a download."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = (
    "{% for m in messages %}<start>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)
CONFIGS = {
    "gpt2": lambda **own: transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, n_positions=400, **own),
    "llama": lambda **own: transformers.LlamaConfig(
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=400,
        **own,
    ),
    "bloom": lambda **own: transformers.BloomConfig(hidden_size=32, n_layer=2, n_head=2, **own),
}


def tokenizer(template=None):
    """A token per byte."""
    vocabulary = {x: i for i, x in enumerate(["<end>", "<start>", *sorted(pre_tokenizers.ByteLevel.alphabet())])}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<end>", pad_token="<end>", bos_token="<start>", chat_template=template
    )


def model(kind, spread=0.1):
    torch.manual_seed(0)
    config = CONFIGS[kind](vocab_size=258, initializer_range=spread, eos_token_id=0, bos_token_id=1)
    return transformers.AutoModelForCausalLM.from_config(config)


def save(folder, kind="gpt2", template=None):
    model(kind).save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return str(folder)


def save_classifier(folder):
    config = CONFIGS["gpt2"](vocab_size=258, pad_token_id=0, id2label={0: "POSITIVE", 1: "NEGATIVE"})
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def save_reward_model(folder, kind, template=None):
    torch.manual_seed(1)
    if kind == "bert":
        config = transformers.BertConfig(
            vocab_size=258, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48
        )
    else:
        config = CONFIGS[kind](vocab_size=258, eos_token_id=0, bos_token_id=1)
    config.update({"num_labels": 1, "pad_token_id": 0, "initializer_range": 0.2})
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return str(folder)


def letters(messages):
    """A score: the share of letters in the last reply of six. Random bytes have a fifth."""
    text = messages[-1]["content"]
    return sum(x.isascii() and x.isalpha() for x in text) / 6
