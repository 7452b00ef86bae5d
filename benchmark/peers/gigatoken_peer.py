"""Times gigatoken through its own API: gigatoken_peer.py TOKENIZER_JSON WORK_FILE. See engines.ts."""

import json
import sys
import time
from pathlib import Path

import gigatoken

source = Path(sys.argv[1])
if source.stem == "kimi":
    # It knows Kimi's pattern by name only.
    tokenizer = gigatoken.Tokenizer.from_tiktoken(source.with_suffix(".tiktoken"), "kimi")
else:
    tokenizer = gigatoken.Tokenizer.from_json(source.read_bytes())
results = {}
for work in json.loads(Path(sys.argv[2]).read_bytes()):
    texts = [text.encode() for text in work["texts"]]
    seconds = tokens = 0
    for first, last in work["calls"]:
        text = b"".join(texts[first:last])
        start = time.perf_counter()
        tokens += len(tokenizer.encode(text))
        seconds += time.perf_counter() - start
    results[work["name"]] = {"seconds": seconds, "tokens": tokens}
print(json.dumps(results))
