"""Two questions on one long handbook: the second finds it cached, even through another SDK and endpoint.

pip install openai anthropic
CACHEMETER_KEY=... python examples/handbook/ask.py MODEL
"""

import os
import sys

from anthropic import Anthropic
from openai import OpenAI

url = os.environ.get("CACHEMETER_URL", "http://127.0.0.1:8787")
key = os.environ.get("CACHEMETER_KEY", "demo-key")
model = sys.argv[1] if len(sys.argv) > 1 else "model"
handbook = "".join(f"Rule {n}: ask before you pay for travel. " for n in range(1, 301))

first = OpenAI(base_url=f"{url}/v1", api_key=key).chat.completions.create(
    model=model,
    max_tokens=50,
    messages=[
        {"role": "system", "content": handbook},
        {"role": "user", "content": "Who pays for a taxi?"},
    ],
)
print(f"First question: {first.usage.prompt_tokens_details.cached_tokens} tokens cached")

second = Anthropic(base_url=url, api_key=key).messages.create(
    model=model,
    max_tokens=50,
    system=handbook,
    messages=[{"role": "user", "content": "Who pays for a hotel?"}],
)
print(f"Second question: {second.usage.cache_read_input_tokens} tokens cached")
