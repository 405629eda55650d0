"""Ollama's own API."""

import json
from collections.abc import Iterator, Sequence

import ollama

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
)
from formats.chat import write_tool


class OllamaClient(Client):
    Error = ollama.ResponseError

    def __init__(self, url: str, key: str, settings: Prompt) -> None:
        self.sdk = ollama.Client(host=url, headers={"Authorization": f"Bearer {key}"}, timeout=120)
        self.settings = settings
        self.messages: list[ollama.Message] = []
        if settings.system:
            self.messages.append(ollama.Message(role="system", content=settings.system))

    def ask(self, question: str) -> Reply:
        self.messages.append(ollama.Message(role="user", content=question))
        return self.reply()

    def give(self, results: Sequence[Result]) -> Reply:
        self.messages += [
            ollama.Message(role="tool", tool_name=result.call.name, content=result.text)
            for result in results
        ]
        return self.reply()

    def reply(self) -> Reply:
        """The SDK has no stream helper, and keeps no call ids."""
        lines = self.send()
        text = "".join(line.message.content or "" for line in lines)
        called = [call for line in lines for call in line.message.tool_calls or []]
        self.messages.append(ollama.Message(role="assistant", content=text, tool_calls=called))
        last = lines[-1]
        assert last.done
        assert last.done_reason == "stop"
        assert last.prompt_eval_count
        assert last.eval_count
        calls = [Call("", call.function.name, dict(call.function.arguments)) for call in called]
        answer = Answer(text, calls)
        return Reply(answer, "tool" if calls else "end", last.prompt_eval_count, last.eval_count)

    def send(self) -> list[ollama.ChatResponse]:
        settings = self.settings
        request: Json = {
            "model": settings.model,
            "messages": self.messages,
            "tools": [write_tool(tool) for tool in settings.tools],
            "options": {"num_predict": settings.max_tokens},
        }
        if settings.stream:
            return list(self.sdk.chat(**request, stream=True))
        return [self.sdk.chat(**request, stream=False)]


class OllamaProvider(Provider):
    stream_type = "application/x-ndjson"

    def read(self, request: Request, key: str) -> Prompt:
        assert request.path == "/api/chat"
        assert request.headers["authorization"] == f"Bearer {key}"
        body = request.body
        limit = body.get("options", {}).get("num_predict", 0)
        prompt = Prompt(body["model"], body.get("stream", True), limit)
        for function in (tool["function"] for tool in body.get("tools", [])):
            tool = Tool(function["name"], function["description"], function["parameters"])
            prompt.tools.append(tool)
        waiting: list[Call] = []
        for message in body["messages"]:
            text = message.get("content", "")
            assert isinstance(text, str)
            match message["role"]:
                case "system":
                    prompt.system += text
                case "user":
                    prompt.turns.append(Question(text))
                case "assistant":
                    waiting = [read_call(call) for call in message.get("tool_calls", [])]
                    prompt.turns.append(Answer(text, list(waiting), message.get("thinking", "")))
                case role:
                    assert role == "tool"
                    assert message["tool_name"] == waiting[0].name
                    prompt.turns.append(Result(waiting.pop(0), text))
        return prompt

    def whole(self, prompt: Prompt, reply: Reply) -> Json:
        calls = [write_call(call) for call in reply.answer.calls]
        fields = {"content": reply.answer.text, "thinking": reply.answer.reasoning}
        return line(prompt, **fields, tool_calls=calls) | ending(reply)

    def events(self, request: Request, prompt: Prompt, reply: Reply) -> Iterator[str]:
        lines = [line(prompt, thinking=piece) for piece in pieces(reply.answer.reasoning)]
        lines += [line(prompt, content=piece) for piece in pieces(reply.answer.text)]
        lines += [line(prompt, tool_calls=[write_call(call)]) for call in reply.answer.calls]
        for data in [*lines, line(prompt) | ending(reply)]:
            yield json.dumps(data) + "\n"

    def invalid(self, message: str) -> Json:
        return {"error": message}

    def overflow(self, prompt: Prompt) -> Json:
        return self.invalid("the input length exceeds the context length")


def read_call(call: Json) -> Call:
    function = call["function"]
    assert isinstance(function["arguments"], dict)
    return Call(call.get("id", ""), function["name"], function["arguments"])


def write_call(call: Call) -> Json:
    """As older versions write it: with neither id nor index."""
    return {"function": {"name": call.name, "arguments": call.arguments}}


def line(prompt: Prompt, **fields: object) -> Json:
    message = {"role": "assistant", "content": "", **fields}
    time = "2026-01-01T00:00:00Z"
    return {"model": prompt.model, "created_at": time, "message": message, "done": False}


def ending(reply: Reply) -> Json:
    counts = {"prompt_eval_count": reply.input_tokens, "eval_count": reply.output_tokens}
    return {"done": True, "done_reason": "stop", **counts}


FORMAT = Format("ollama", OllamaClient, OllamaProvider())
