"""One contender of `decoding.py`: `decoding_contender.py KIND SUBJECT NEW_TOKENS INPUTS OUTPUTS`.

A script, since transformers runs in an environment of its own.
"""

import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Generate = Callable[[NDArray[Any], int], NDArray[Any]]

_ORIGINAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_HEAD_WIDTH = 64


def with_bundle(folder: str) -> Generate:
    import torch

    sys.path.insert(0, folder)
    model = import_module("model").load()
    return lambda prompt, count: model.generate(torch.from_numpy(prompt), count).numpy()


def with_transformers(_: str) -> Generate:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(_ORIGINAL, dtype=torch.float32)
    model.generation_config.eos_token_id = None

    def generate(prompt: NDArray[Any], count: int) -> Any:
        ids = torch.from_numpy(prompt)
        options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": count}
        return model.generate(ids, do_sample=False, **options).numpy()

    return generate


def with_onnxruntime(file: str) -> Generate:
    """As onnxruntime-genai runs it: each tensor of the cache is one buffer, written in place."""
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    pasts = [each for each in session.get_inputs() if each.name.startswith("past")]

    def generate(prompt: NDArray[Any], count: int) -> NDArray[Any]:
        tokens, new, binding = prompt, prompt, session.io_binding()
        binding.bind_output("logits")  # First, so that it is the first result.
        buffers = []  # A binding doesn't keep their arrays alive.
        for past in pasts:
            shape = (1, past.shape[1], prompt.shape[1] + count, _HEAD_WIDTH)
            buffer = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32))
            binding.bind_ortvalue_input(past.name, buffer)
            binding.bind_ortvalue_output(past.name.replace("past_key_values", "present"), buffer)
            buffers.append(buffer)
        for _ in range(count):
            mask = np.ones_like(tokens)
            binding.bind_cpu_input("input_ids", new)
            binding.bind_cpu_input("attention_mask", mask)
            binding.bind_output("logits")
            session.run_with_iobinding(binding)
            new = binding.get_outputs()[0].numpy()[:, -1:].argmax(axis=2)
            tokens = np.concatenate([tokens, new], axis=1)
        return tokens

    return generate


def main() -> None:
    kind, subject, count, source, destination = sys.argv[1:]
    kinds = {
        "PyTorch": with_bundle,
        "transformers": with_transformers,
        "onnxruntime": with_onnxruntime,
    }
    generate, prompt = kinds[kind](subject), load_file(source)["input_ids"]
    save_file({"0": generate(prompt, int(count))}, destination)
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        generate(prompt, int(count))
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
