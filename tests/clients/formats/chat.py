"""OpenAI's Chat Completions."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import openai
from openai.types.chat import ChatCompletion

from conversation import (
    Answer,
    Call,
    Client,
    Format,
    Json,
    Prompt,
    Provider,
    Question,
    Reply,
    Request,
    Result,
    Tool,
    pieces,
    text_of,
)

STOPS = {"end": "stop", "tool": "tool_calls"}


class ChatClient(Client):
    Error = openai.APIError

    def __init__(self, url: str, key: str, settings: Prompt) -> None:
        self.sdk = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=120)
        self.settings = settings
        self.messages: list[Any] = []
        if settings.system:
            self.messages.append({"role": "system", "content": settings.system})

    def ask(self, question: str) -> Reply:
        self.messages.append({"role": "user", "content": question})
        return self.reply()

    def give(self, results: Sequence[Result]) -> Reply:
        self.messages += [
            {"role": "tool", "tool_call_id": result.call.id, "content": result.text}
            for result in results
        ]
        return self.reply()

    def reply(self) -> Reply:
        completion = self.send()
        [choice] = completion.choices
        self.messages.append(choice.message)
        assert choice.message.role == "assistant"
        assert choice.finish_reason in STOPS.values()
        assert completion.usage
        return Reply(
            read_answer(choice.message.to_dict()),
            "tool" if choice.finish_reason == STOPS["tool"] else "end",
            completion.usage.prompt_tokens,
            completion.usage.completion_tokens,
        )

    def send(self) -> ChatCompletion:
        settings = self.settings
        request: Json = {
            "model": settings.model,
            "max_completion_tokens": settings.max_tokens,
            "messages": self.messages,
            "tools": [write_tool(tool) for tool in settings.tools] or openai.omit,
        }
        if not settings.stream:
            completion: ChatCompletion = self.sdk.chat.completions.create(**request)
            return completion
        request["stream_options"] = {"include_usage": True}
        with self.sdk.chat.completions.stream(**request) as stream:
            shown = "".join(event.delta for event in stream if event.type == "content.delta")
            completion = stream.get_final_completion()
        assert shown == (completion.choices[0].message.content or "")
        return completion


class ChatProvider(Provider):
    def read(self, request: Request, key: str) -> Prompt:
        assert request.path == "/v1/chat/completions"
        assert request.headers["authorization"] == f"Bearer {key}"
        assert not any(name.startswith(("anthropic-", "x-api-key")) for name in request.headers)
        body = request.body
        assert body.get("stream") or "stream_options" not in body
        assert body.get("tools") != []
        limit = body.get("max_completion_tokens") or body.get("max_tokens", 0)
        prompt = Prompt(body["model"], body.get("stream", False), limit)
        for tool in body.get("tools", []):
            assert tool["type"] == "function"
            spec = tool["function"]
            prompt.tools.append(Tool(spec["name"], spec["description"], spec["parameters"]))
        for message in body["messages"]:
            text = text_of(message.get("content"))
            match message["role"]:
                case "system" | "developer":
                    prompt.system += text
                case "user":
                    prompt.turns.append(Question(text))
                case "assistant":
                    prompt.turns.append(read_answer(message))
                case role:
                    assert role == "tool"
                    prompt.add_result(message["tool_call_id"], text)
        return prompt

    def whole(self, prompt: Prompt, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.answer.text or None}
        if reply.answer.reasoning:
            message["reasoning_content"] = reply.answer.reasoning
        if calls := reply.answer.calls:
            message["tool_calls"] = [write_call(call, json.dumps(call.arguments)) for call in calls]
        choice = {"index": 0, "message": message, "finish_reason": STOPS[reply.stop]}
        return envelope("chat.completion", prompt) | {"choices": [choice], "usage": usage(reply)}

    def events(self, request: Request, prompt: Prompt, reply: Reply) -> Iterator[str]:
        def event(fields: Json) -> str:
            return f"data: {json.dumps(envelope('chat.completion.chunk', prompt) | fields)}\n\n"

        def delta(fields: Json, finish: str | None = None) -> str:
            return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})

        yield delta({"role": "assistant", "content": ""})
        for piece in pieces(reply.answer.reasoning):
            yield delta({"reasoning_content": piece})
        for piece in pieces(reply.answer.text):
            yield delta({"content": piece})
        for index, call in enumerate(reply.answer.calls):
            yield delta({"tool_calls": [{"index": index} | write_call(call, "")]})
            for piece in pieces(json.dumps(call.arguments)):
                yield delta({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        yield delta({}, STOPS[reply.stop])
        if request.body.get("stream_options", {}).get("include_usage"):
            yield event({"choices": [], "usage": usage(reply)})
        yield "data: [DONE]\n\n"

    def invalid(self, message: str) -> Json:
        return {"error": {"message": message, "type": "invalid_request_error", "code": None}}

    def overflow(self, prompt: Prompt) -> Json:
        """llama.cpp's, which unlike OpenAI's own has nothing that Codex knows."""
        message = "request (210000 tokens) exceeds the available context size (200000 tokens)"
        return {"error": {"code": 400, "message": message, "type": "exceed_context_size_error"}}


def read_answer(message: Json) -> Answer:
    calls = [
        Call(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in message.get("tool_calls") or []
    ]
    return Answer(text_of(message.get("content")), calls, message.get("reasoning_content") or "")


def write_tool(tool: Tool) -> Json:
    spec = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": spec}


def write_call(call: Call, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def envelope(kind: str, prompt: Prompt) -> Json:
    return {"id": "chatcmpl-1", "object": kind, "created": 1760000000, "model": prompt.model}


def usage(reply: Reply) -> Json:
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }


FORMAT = Format("chat", ChatClient, ChatProvider())
