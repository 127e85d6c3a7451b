"""What transformers makes of a checkpoint. Reads calls and writes results, as lines of JSON."""

import json
import sys
import traceback

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer


def load(folder):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"], report
    return model


def logits(folder, tokens):
    return load(folder)(torch.tensor([tokens])).logits[0, -1].tolist()


def generate(folder, tokens, options):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = torch.tensor([tokens])
    mask = torch.ones_like(ids)
    result = load(folder).generate(ids, attention_mask=mask, tokenizer=tokenizer, **options)
    return result[0, len(tokens) :].tolist()


def probabilities(folder, tokens):
    """Of the next token, after all that the generation config asks for."""
    options = {"max_new_tokens": 1, "output_scores": True, "return_dict_in_generate": True}
    return load(folder).generate(torch.tensor([tokens]), **options).scores[0][0].softmax(0).tolist()


def encode(folder, texts):
    return AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]


def decode(folder, sequences):
    return AutoTokenizer.from_pretrained(folder).batch_decode(sequences, skip_special_tokens=True)


def render(folder, messages):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)


def main():
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    replies, sys.stdout = sys.stdout, sys.stderr
    functions = {f.__name__: f for f in (logits, generate, probabilities, encode, decode, render)}
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            reply = {"result": functions[name](*arguments)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
