"""The providers' own clients run a whole turn against a stand-in on loopback."""

from base64 import b64encode, urlsafe_b64encode

import anthropic
import openai
import pytest
from google import genai
from pydantic import TypeAdapter

from tests.models.standins import KEY, Says, StandIn
from tests.toolkit.pets import PNG
from toolrig.common.environment import THROWAWAY
from toolrig.surfaces.toolkit import Toolkit, messages_for

ASKED = [{"role": "user", "content": "Feed them, and show me one."}]


@pytest.fixture
def provider():
    turn = [("feed", {"food": "fish"}), ("photo", {}), ("find_pet", {"petname": "Rex"})]
    with StandIn(Says("On it.", turn), Says("Done.")) as standin:
        yield standin


@pytest.fixture
def kit(app, shelter):
    with Toolkit(app, token="vet-token", journal=THROWAWAY) as kit:
        yield kit
    assert shelter.done == ["fish"]


def fits(kind, values):
    """The SDKs send dicts unchecked, so check them against the SDKs' own types."""
    for value in values:
        TypeAdapter(kind).validate_python(value, extra="forbid")


def told_the_mistake_and_the_image(sent, encode=b64encode):
    return "Did you mean" in str(sent) and encode(PNG).decode() in str(sent)


def test_openai_chat(kit, provider):
    tools = kit.definitions("openai-chat", strict=True)
    with openai.OpenAI(api_key=KEY, base_url=f"{provider.url}/v1") as client:
        create = client.chat.completions.create
        said = create(model="m", tools=tools, messages=ASKED).choices[0].message
        told = messages_for(kit.run_all(said.tool_calls))
        last = create(model="m", tools=tools, messages=[*ASKED, said, *told])
    sent = provider.requests[1]["messages"][2:]
    assert [each.get("tool_call_id") for each in sent] == ["c0", "c1", "c2", None]
    assert told_the_mistake_and_the_image(sent) and last.choices[0].message.content == "Done."
    fits(openai.types.chat.ChatCompletionFunctionToolParam, tools)
    fits(openai.types.chat.ChatCompletionToolMessageParam, sent[:3])


def test_openai_responses(kit, provider):
    tools = kit.definitions("openai-responses")
    with openai.OpenAI(api_key=KEY, base_url=f"{provider.url}/v1") as client:
        said = client.responses.create(model="m", tools=tools, input=ASKED).output
        told = messages_for(kit.run_all(each for each in said if each.type == "function_call"))
        last = client.responses.create(model="m", tools=tools, input=[*ASKED, *said, *told])
    sent = provider.requests[1]["input"][-3:]
    assert [each["call_id"] for each in sent] == ["c0", "c1", "c2"]
    assert told_the_mistake_and_the_image(sent) and last.output_text == "Done."
    fits(openai.types.responses.FunctionToolParam, tools)
    fits(openai.types.responses.response_input_item_param.FunctionCallOutput, sent)


def test_anthropic(kit, provider):
    options = {"model": "m", "max_tokens": 100, "tools": kit.definitions("anthropic")}
    with anthropic.Anthropic(api_key=KEY, base_url=provider.url) as client:
        said = client.messages.create(messages=ASKED, **options).content
        told = messages_for(kit.run_all(each for each in said if each.type == "tool_use"))
        history = [*ASKED, {"role": "assistant", "content": said}, *told]
        last = client.messages.create(messages=history, **options)
    sent = provider.requests[1]["messages"][-1]["content"]
    marks = [(each["tool_use_id"], each["is_error"]) for each in sent]
    assert marks == [("c0", False), ("c1", False), ("c2", True)]
    assert told_the_mistake_and_the_image(sent) and last.content[0].text == "Done."
    fits(anthropic.types.ImageBlockParam, sent[1]["content"])


def test_gemini(kit, provider):
    options = {"model": "m", "config": {"tools": kit.definitions("gemini")}}
    asked = {"role": "user", "parts": [{"text": "Feed them."}]}
    with genai.Client(
        api_key=KEY, vertexai=False, http_options={"base_url": provider.url}
    ) as client:
        said = client.models.generate_content(contents=[asked], **options)
        told = messages_for(kit.run_all(said.function_calls))
        history = [asked, said.candidates[0].content, *told]
        last = client.models.generate_content(contents=history, **options)
    sent = provider.requests[1]["contents"][-1]["parts"]
    assert [each["functionResponse"]["name"] for each in sent] == ["feed", "photo", "find_pet"]
    assert told_the_mistake_and_the_image(sent, urlsafe_b64encode) and last.text == "Done."
    assert kit.run(said.candidates[0].content.parts[2]).call.name == "photo"
