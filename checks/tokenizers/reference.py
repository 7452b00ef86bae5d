"""Answers the tokenizer checks with the reference libraries: one JSON job on standard input, JSON lines out.

Needs: pip install 'tokenizers==0.23.*' tiktoken transformers jinja2
"""

import ast
import base64
import hashlib
import json
import struct
import sys
from pathlib import Path


def digest(ids):
    return hashlib.sha1(struct.pack(f"<{len(ids)}I", *ids)).hexdigest()


def read_ranks(path, **_):
    lines = (line.split() for line in Path(path).read_text().splitlines())
    return {base64.b64decode(token): int(rank) for token, rank in lines}


def kimi_encoding(folder):
    """What Kimi's own code builds, read from it without running it."""
    nodes = ast.walk(ast.parse((folder / "tokenization_kimi.py").read_text()))
    assigned = next(n.value for n in nodes if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) == "pat_str")
    ranks = read_ranks(folder / "tiktoken.model")
    declared = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    ids = range(len(ranks), len(ranks) + 256)
    return {
        "name": "kimi",
        "pat_str": "|".join(ast.literal_eval(assigned.args[0])),
        "mergeable_ranks": ranks,
        "special_tokens": {declared.get(str(i), {}).get("content", f"<|reserved_token_{i}|>"): i for i in ids},
    }


def openai_encoding(path):
    """tiktoken's own definition of the encoding that the file is named after, over the local ranks."""
    from tiktoken_ext import openai_public

    openai_public.load_tiktoken_bpe = lambda *_, **__: read_ranks(path)
    return openai_public.ENCODING_CONSTRUCTORS[path.stem]()


def encoder(path):
    """encode(text, parse_specials), and the spellings of the added tokens."""
    if (path / "tokenizer.json").exists():
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(path / "tokenizer.json"))
        tokenizer.no_truncation()
        tokenizer.no_padding()

        def encode(text, parse):
            tokenizer.encode_special_tokens = not parse
            return tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids

        return encode, [token.content for token in tokenizer.get_added_tokens_decoder().values()]

    import tiktoken

    encoding = tiktoken.Encoding(**(kimi_encoding(path) if path.is_dir() else openai_encoding(path)))

    def encode(text, parse):
        return encoding.encode(text, allowed_special="all") if parse else encoding.encode_ordinary(text)

    return encode, sorted(encoding.special_tokens_set)


def token_ids(job):
    encode, added = encoder(Path(job["tokenizer"]))
    for text in job["texts"]:
        yield {"parse": False, "digest": digest(encode(text, False))}
    for spelling in added[:150] + added[-150:]:
        text = f"{spelling}a {spelling}\n {spelling}{spelling} b{spelling[:-1]}"
        for parse in (False, True):
            yield {"text": text, "parse": parse, "digest": digest(encode(text, parse))}


def renders(job):
    from transformers.utils.chat_template_utils import _compile_jinja_template

    for template in job["templates"]:
        for context in job["contexts"]:
            try:
                yield {"text": _compile_jinja_template(template).render(**json.loads(context))}
            except Exception as error:
                yield {"error": f"{type(error).__name__}: {error}"}


def rendered_ids(tokenizer, template, request):
    for message in request["messages"]:
        # As vLLM and SGLang do before they render.
        for call in message.get("tool_calls") or []:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return tokenizer.apply_chat_template(
        request["messages"],
        tools=request.get("tools"),
        chat_template=template,
        add_generation_prompt=True,
        return_dict=False,
    )


def prefixes(job):
    from os.path import commonprefix

    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(job["tokenizer"])
    for requests in job["conversations"]:
        earlier = [[]]
        for request in requests:
            try:
                ids = rendered_ids(tokenizer, job.get("template"), request)
            except Exception as error:
                yield {"error": f"{type(error).__name__}: {error}"}
                continue
            yield {"count": len(ids), "shared": max(len(commonprefix([ids, other])) for other in earlier)}
            earlier.append(ids)


if __name__ == "__main__":
    job = json.load(sys.stdin)
    for answer in {"token_ids": token_ids, "renders": renders, "prefixes": prefixes}[job["kind"]](job):
        print(json.dumps(answer))
