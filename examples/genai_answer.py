"""Streams an answer through onnxruntime-genai, with brolly as its provider.

    pip install 'onnxruntime-ep-brolly[genai]'
    python genai_answer.py FOLDER "Why is the sky blue?"

FOLDER holds a genai_config.json, as genai's model builder writes it.
"""

import argparse
import json

import onnxruntime_genai as og

from onnxruntime_ep_brolly import genai

MAX_ANSWER_TOKENS = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("question")
    arguments = parser.parse_args()

    # The one line that differs from any other program for genai.
    model = og.Model(genai.configure(arguments.folder, strict=1))

    tokenizer = og.Tokenizer(model)
    messages = json.dumps([{"role": "user", "content": arguments.question}])
    prompt = tokenizer.encode(tokenizer.apply_chat_template(messages, add_generation_prompt=True))
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(do_sample=False, max_length=len(prompt) + MAX_ANSWER_TOKENS)
    generator = og.Generator(model, parameters)
    generator.append_tokens(prompt)
    stream = tokenizer.create_stream()
    while True:
        generator.generate_next_token()
        if generator.is_done():
            break
        print(stream.decode(generator.get_next_tokens()[0]), end="", flush=True)
    print()


if __name__ == "__main__":
    main()
