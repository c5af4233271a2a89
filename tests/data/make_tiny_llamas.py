"""Writes tiny_llamas/: two models with random weights and small tokenizers, and what transformers continues with."""

import shutil
from pathlib import Path

import peft
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

ROOT = Path(__file__).with_name("tiny_llamas")
PROMPT = "It's 1984, and the  theatre's <end>cafe\u0301 isn't   there \U0001f600\n\n\tthen " * 4 + "the"
WORDS = r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SIZES = dict(vocab_size=288, hidden_size=16, intermediate_size=24, num_hidden_layers=2, num_attention_heads=4)


def tokenizer_with(*steps, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(steps))
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=288, special_tokens=["<start>", "<end>"], initial_alphabet=alphabet)
    tokenizer.train_from_iterator([PROMPT], trainer)
    return tokenizer


def continuation(model, tokenizer):
    ids = torch.tensor([tokenizer.encode(PROMPT).ids])
    written = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=150, do_sample=False)
    return tokenizer.decode(written[0, ids.shape[1] :].tolist()).encode()


def save(name, config, tokenizer, dtype, shard_size):
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        weight.data = torch.randn_like(weight) * (0.5 if weight.dim() == 2 else 1)
    model.to(dtype).save_pretrained(ROOT / name, max_shard_size=shard_size)
    tokenizer.save(str(ROOT / name / "tokenizer.json"), pretty=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(ROOT / name, dtype=torch.float32)
    (ROOT / f"{name}.expected").write_bytes(continuation(model, tokenizer))
    return model


torch.manual_seed(0)
shutil.rmtree(ROOT, ignore_errors=True)
ROOT.mkdir()
(ROOT / "prompt.txt").write_text(PROMPT, encoding="utf-8")

tokenizer = tokenizer_with(pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel())
tokenizer.post_processor = processors.TemplateProcessing(single="<start> $A", special_tokens=[("<start>", 0)])
rope = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
config = transformers.LlamaConfig(
    **SIZES,
    num_key_value_heads=2,
    head_dim=8,
    tie_word_embeddings=True,
    rope_scaling=rope | dict(original_max_position_embeddings=128),
    bos_token_id=0,
    eos_token_id=1,
)
model = save("llama", config, tokenizer, torch.bfloat16, "1MB")

options = peft.LoraConfig(r=2, lora_alpha=6, target_modules=["k_proj", "down_proj"], init_lora_weights=False)
model.name_or_path = model.config.name_or_path = "llama"  # PEFT would store this machine's path.
model = peft.get_peft_model(model, options)
model.save_pretrained(ROOT / "adapters", save_embedding_layers=False)
(ROOT / "adapters/README.md").unlink()
(ROOT / "adapters.expected").write_bytes(continuation(model, tokenizer))

# A new adapter changes nothing. For one on the head, PEFT saves that layer's weight too.
with torch.random.fork_rng():
    model = peft.get_peft_model(model.unload(), peft.LoraConfig(r=2, target_modules=["lm_head"]))
model.save_pretrained(ROOT / "head_adapter", save_embedding_layers=True)
(ROOT / "head_adapter/README.md").unlink()


split = pre_tokenizers.Split(Regex(WORDS), "isolated")
tokenizer = tokenizer_with(split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False), ignore_merges=True)
tokenizer.normalizer = normalizers.NFC()
config = transformers.Qwen2Config(**SIZES, num_key_value_heads=1, eos_token_id=[0, 1])
save("qwen2", config, tokenizer, torch.float16, "15KB")
