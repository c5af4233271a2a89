#!/usr/bin/env python3
"""Times examples/language_model against transformers and PEFT in f32 on one thread, turn about.

It checks that both continue the same prompts alike, with and without the adapters that Spool trained, and that their
first training losses agree. The first run installs the peer with micromamba, which takes a few minutes.
"""

import argparse
import importlib
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from peers import installed

PROMPTS = [
    "The history of automatic differentiation begins",
    "def fibonacci(n):\n    ",
    "In 1969, 3 astronauts didn't  stay home; naïve café-goers said “wow” 🚀 and",
    "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n",
]
TOKENS = 64
WINDOW = 128
STEPS = 3
DECODING_TARGET = 3
TRAINING_TARGET = 1.6
PEAK_TARGET_MB = 400


def peer(task: str, folder: Path, scratch: Path) -> Any:
    """Runs in the peer's own Python."""
    torch, transformers, peft = map(importlib.import_module, ("torch", "transformers", "peft"))
    torch.set_num_threads(1)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def continuation(writer: Any, prompt: str) -> Any:
        ids = torch.tensor([tokenizer.encode(prompt)])
        all_ids = writer.generate(
            input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=TOKENS, do_sample=False
        )
        return tokenizer.decode(
            all_ids[0, ids.shape[1] :], skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    if task == "texts":
        plain = [continuation(model, prompt) for prompt in PROMPTS]
        return [*plain, continuation(peft.PeftModel.from_pretrained(model, scratch / "adapters"), PROMPTS[0])]

    # A loop of its own, which is faster than `generate`.
    with torch.inference_mode():
        output = model(torch.tensor([tokenizer.encode(PROMPTS[0])]))
        start = time.perf_counter()
        for _ in range(TOKENS - 1):
            output = model(output.logits[:, -1:].argmax(-1), past_key_values=output.past_key_values)
        token_ms = (time.perf_counter() - start) * 1e3 / (TOKENS - 1)

    # A text of just one window, so that both train on the same tokens.
    source = tokenizer.encode(" ".join((__doc__ or "").split() * 10))
    (scratch / "text").write_text(tokenizer.decode(source[: WINDOW + 1], skip_special_tokens=True), encoding="utf-8")
    window = torch.tensor(tokenizer.encode((scratch / "text").read_text(encoding="utf-8")))
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"]))
    adapters = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(adapters, lr=1e-3, weight_decay=0)
    losses = []
    for _ in range(STEPS):
        start = time.perf_counter()
        loss = torch.nn.functional.cross_entropy(model(window[None, :-1], use_cache=False).logits[0], window[1:])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(adapters, 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return {"token_ms": token_ms, "step_ms": (time.perf_counter() - start) * 1e3, "loss": losses[0]}


def ask_peer(task: str, folder: Path, scratch: Path) -> Any:
    python = installed("transformers") / "bin/python"
    command = [str(word) for word in (python, "-B", __file__, scratch, folder, "--peer", task)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def run_spool(*words: object) -> tuple[str, str, float]:
    """Returns the standard output, the standard error and the peak of resident memory in MB."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as notes:
        process = subprocess.Popen([*map(str, words), "--threads", "1"], stdout=out, stderr=notes)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        out.seek(0)
        notes.seek(0)
        if process.returncode != 0:
            sys.exit(notes.read().decode())
        return out.read().decode(), notes.read().decode(), usage.ru_maxrss * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the language_model executable")
    parser.add_argument("folder", type=Path, help="a model, such as HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", help=argparse.SUPPRESS)  # The first argument is then a scratch folder.
    args = parser.parse_args()
    if args.peer:
        print(json.dumps(peer(args.peer, args.folder, args.program)))
        return 0

    spool = (args.program.resolve(), args.folder)
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for _ in range(args.rounds):
            theirs.append(ask_peer("times", args.folder, scratch))
            _, notes, peak = run_spool(*spool, "--prompt", PROMPTS[0], "--tokens", TOKENS)
            log = run_spool(*spool, "--train", scratch / "text", "--steps", STEPS, "--out", scratch / "adapters")[1]
            steps = re.findall(r"(\d+) ms  loss (\S+)", log)
            token_ms = float(notes.split()[2])
            ours.append({"token_ms": token_ms, "step_ms": int(steps[-1][0]), "loss": float(steps[0][1]), "peak": peak})
        calls: list[tuple[object, ...]] = [("--prompt", prompt) for prompt in PROMPTS]
        calls.append(("--prompt", PROMPTS[0], "--adapters", scratch / "adapters"))
        texts = [run_spool(*spool, "--tokens", TOKENS, *call)[0] for call in calls]
        expected = ask_peer("texts", args.folder, scratch)

    passed = True
    print(f"{'':10} {'spool ms':>9} {'pytorch ms':>11} {'ratio':>6} {'target':>7}")
    for label, key, target in (("a token", "token_ms", DECODING_TARGET), ("LoRA step", "step_ms", TRAINING_TARGET)):
        mine, other = (min(run[key] for run in runs) for runs in (ours, theirs))
        passed &= other / mine >= target
        print(f"{label:10} {mine:9.2f} {other:11.2f} {other / mine:6.2f} {target:7}")
    peak = max(run["peak"] for run in ours)
    print(f"peak while loading and generating: {peak:.0f} MB, of at most {PEAK_TARGET_MB}")
    print(f"first loss: {ours[0]['loss']:.5f} and {theirs[0]['loss']:.5f}")
    different = [pair for pair in zip(texts, expected, strict=True) if pair[0] != pair[1]]
    print(f"equal continuations: {len(texts) - len(different)} of {len(texts)}", *map(repr, different), sep="\n")
    same_loss = math.isclose(ours[0]["loss"], theirs[0]["loss"], rel_tol=1e-4)
    return 0 if passed and peak < PEAK_TARGET_MB and same_loss and not different else 1


if __name__ == "__main__":
    sys.exit(main())
