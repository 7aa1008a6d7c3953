"""A stand-in for the providers' APIs, on loopback. Its answers are scripted: it is no model."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "dummy-provider-key"
#: As pydantic-ai names them.
MODELS = {
    "openai-chat": "openai-chat:stand-in",
    "openai-responses": "openai-responses:stand-in",
    "anthropic": "anthropic:stand-in",
    "gemini": "google:stand-in",
}
INPUT_TOKENS, OUTPUT_TOKENS = 90, 10


@dataclass
class Says:
    """Text and calls, each `(name, arguments)`. Arguments that are text are sent as broken JSON."""

    text: str = ""
    calls: list = field(default_factory=list)
    #: Whether it stops at its limit on length.
    cut: bool = False


@dataclass
class Fails:
    status: int
    headers: dict = field(default_factory=dict)
    message: str = "The stand-in refuses."


def calls(name, **arguments):
    return Says(calls=[(name, arguments)])


def _as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _openai_chat(says):
    tool_calls = [
        {
            "id": f"c{at}",
            "type": "function",
            "function": {"name": name, "arguments": _as_text(sent)},
        }
        for at, (name, sent) in enumerate(says.calls)
    ]
    message = {"role": "assistant", "content": says.text or None, "tool_calls": tool_calls or None}
    reason = "length" if says.cut else "tool_calls" if tool_calls else "stop"
    return {
        "id": "chat",
        "object": "chat.completion",
        "created": 1,
        "model": "stand-in",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def _openai_responses(says):
    content = [{"type": "output_text", "text": says.text, "annotations": []}]
    message = {"type": "message", "id": "m", "role": "assistant", "content": content}
    output = [{**message, "status": "completed"}] if says.text else []
    output += [
        {"type": "function_call", "call_id": f"c{at}", "name": name, "arguments": _as_text(sent)}
        for at, (name, sent) in enumerate(says.calls)
    ]
    return {
        "id": "response",
        "object": "response",
        "created_at": 1,
        "model": "stand-in",
        "status": "incomplete" if says.cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if says.cut else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _anthropic(says):
    content = [{"type": "text", "text": says.text}] if says.text else []
    content += [
        {"type": "tool_use", "id": f"c{at}", "name": name, "input": sent}
        for at, (name, sent) in enumerate(says.calls)
    ]
    return {
        "id": "message",
        "type": "message",
        "role": "assistant",
        "model": "stand-in",
        "content": content,
        "stop_reason": "max_tokens" if says.cut else "tool_use" if says.calls else "end_turn",
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def _gemini(says):
    parts = [{"text": says.text}] if says.text else []
    parts += [{"functionCall": {"name": name, "args": sent}} for name, sent in says.calls]
    candidate = {
        "content": {"role": "model", "parts": parts},
        "finishReason": "MAX_TOKENS" if says.cut else "STOP",
    }
    if any(isinstance(sent, str) for _, sent in says.calls):  # Gemini sends none of such a call
        candidate = {"finishReason": "MALFORMED_FUNCTION_CALL"}
    return {
        "candidates": [candidate],
        "modelVersion": "stand-in",
        "usageMetadata": {
            "promptTokenCount": INPUT_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


DIALECTS = {
    "/chat/completions": _openai_chat,
    "/responses": _openai_responses,
    "/messages": _anthropic,
    ":generateContent": _gemini,
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = self.server.answer(body)
        if isinstance(answer, Fails):
            status, headers = answer.status, answer.headers
            sent = {"type": "error", "error": {"code": answer.status, "message": answer.message}}
        else:
            path = self.path.partition("?")[0]
            [dialect] = [each for ending, each in DIALECTS.items() if path.endswith(ending)]
            status, headers, sent = 200, {}, dialect(answer)
        data = json.dumps(sent).encode()
        self.send_response(status)
        framing = {"content-type": "application/json", "content-length": len(data)}
        for name, value in {**headers, **framing}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class StandIn(ThreadingHTTPServer):
    """Gives its `script` in order, and then the last of it again and again.

    An answer is a Says, a Fails, or a function from the request's JSON to one of those.
    """

    request_queue_size = 128

    def __init__(self, *script, latency=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.latency = list(script), latency
        self.url = f"http://127.0.0.1:{self.server_port}"
        #: The JSON of every request.
        self.requests = []
        self._lock = threading.Lock()

    @property
    def env(self):
        """What sends each provider's SDK here."""
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"], KEY),
        }

    def answer(self, body):
        with self._lock:
            self.requests.append(body)
            answer = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        time.sleep(self.latency)
        return answer(body) if callable(answer) else answer

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
