"""Usage: clients.py URL KEY. Talks to a gateway through the official SDKs, and prints what they saw as JSON."""

import json
import sys

from anthropic import Anthropic
from openai import OpenAI

url, key = sys.argv[1:]
openai = OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
anthropic = Anthropic(base_url=url, api_key=key, max_retries=0)
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Chat:
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]

    def request(self, system, question):
        return {"messages": [{"role": "system", "content": system}, {"role": "user", "content": question}]}

    def call(self, request, stream):
        if not stream:
            return openai.chat.completions.create(model="model", **request)
        with openai.chat.completions.stream(model="model", **request) as events:
            return events.get_final_completion()

    def follow_up(self, request, reply):
        message = reply.choices[0].message
        results = [{"role": "tool", "tool_call_id": call.id, "content": "sunny"} for call in message.tool_calls]
        return {**request, "messages": [*request["messages"], message, *results]}

    def text(self, reply):
        return reply.choices[0].message.content

    def cached(self, reply):
        return reply.usage.prompt_tokens_details.cached_tokens


class Responses:
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]

    def request(self, system, question):
        return {"instructions": system, "input": question}

    def call(self, request, stream):
        if not stream:
            return openai.responses.create(model="model", **request)
        with openai.responses.stream(model="model", **request) as events:
            return events.get_final_response()

    def follow_up(self, request, reply):
        calls = [item for item in reply.output if item.type == "function_call"]
        results = [{"type": "function_call_output", "call_id": call.call_id, "output": "sunny"} for call in calls]
        return {**request, "previous_response_id": reply.id, "input": results}

    def text(self, reply):
        return reply.output_text

    def cached(self, reply):
        return reply.usage.input_tokens_details.cached_tokens


class Messages:
    tools = [{"name": "weather", "input_schema": SCHEMA}]

    def request(self, system, question):
        return {"system": system, "messages": [{"role": "user", "content": question}], "max_tokens": 100}

    def call(self, request, stream):
        if not stream:
            return anthropic.messages.create(model="model", **request)
        with anthropic.messages.stream(model="model", **request) as events:
            return events.get_final_message()

    def follow_up(self, request, reply):
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "sunny"} for call in calls]
        turns = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
        return {**request, "messages": [*request["messages"], *turns]}

    def text(self, reply):
        return reply.content[-1].text

    def cached(self, reply):
        return reply.usage.cache_read_input_tokens


def exercise(api, stream):
    name = f"{type(api).__name__}, {'streamed' if stream else 'plain'}"
    handbook = "\n".join(f"{name} rule {number}: ask before any costs are paid." for number in range(300))
    questions = ["Who pays for a taxi?", "Who pays for a hotel?"]
    cached = [api.cached(api.call(api.request(handbook, question), stream)) for question in questions]
    request = {**api.request("Use the tool.", "How is the weather in Paris and Oslo?"), "tools": api.tools}
    answer = api.text(api.call(api.follow_up(request, api.call(request, stream)), stream))
    return {"name": name, "cached": cached, "answer": answer}


print(json.dumps([exercise(api, stream) for api in (Chat(), Responses(), Messages()) for stream in (False, True)]))
