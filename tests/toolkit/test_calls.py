import asyncio
import json
from base64 import b64encode

import pytest

from tests.toolkit.pets import CALLERS, PNG, Asleep
from toolrig import App, Caller, DefinitionError, DidNotHappen, Unauthenticated, anyone, roles
from toolrig.common.environment import THROWAWAY
from toolrig.contract.errors import error_from_json
from toolrig.surfaces.toolkit import AsyncToolkit, Toolkit, messages_for
from toolrig.wire.mcp import REPLAY_NOTE

PICTURE = b64encode(PNG).decode()


def chat(name, arguments=None, id="c1"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def responses(name, arguments=None, id="c1"):
    text = json.dumps(arguments or {})
    return {"type": "function_call", "id": "fc_9", "call_id": id, "name": name, "arguments": text}


def anthropic(name, arguments=None, id="c1"):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments or {}}


def gemini(name, arguments=None, id="c1"):
    return {"functionCall": {"id": id, "name": name, "args": arguments}}


every_provider = pytest.mark.parametrize("call", [chat, responses, anthropic, gemini])


@pytest.fixture
def kit(build):
    return AsyncToolkit(build, token="vet-token", run_id="run")


async def test_each_provider_gets_its_own_message(kit):
    async def sent(call):
        return (await kit.run(call("find_pet", {"pet_name": "Zoë"}))).messages

    text = '[{"name":"Zoë","age":20}]'
    assert await sent(chat) == [{"role": "tool", "tool_call_id": "c1", "content": text}]
    assert await sent(responses) == [
        {"type": "function_call_output", "call_id": "c1", "output": text}
    ]
    block = {"type": "tool_result", "tool_use_id": "c1", "content": text, "is_error": False}
    assert await sent(anthropic) == [{"role": "user", "content": [block]}]
    part = {"id": "c1", "name": "find_pet", "response": {"output": json.loads(text)}}
    assert await sent(gemini) == [{"role": "user", "parts": [{"function_response": part}]}]


@every_provider
async def test_errors_are_results_that_the_model_reads(kit, call):
    asleep = await kit.run(call("find_pet", {"pet_name": "Snorlax"}))
    assert (asleep.ok, asleep.value, asleep.error) == (False, None, Asleep(until="noon"))
    assert "noon" in str(asleep.messages)
    crashed = await kit.run(call("find_pet", {"pet_name": "Crash"}))
    assert "internal" in str(crashed.messages) and "hunter2" not in str(crashed.messages)


async def test_errors_are_marked_where_the_provider_has_a_mark(kit):
    assert (await kit.run(anthropic("records"))).messages[0]["content"][0]["is_error"] is True
    [part] = (await kit.run(gemini("records"))).messages[0]["parts"]
    assert part["function_response"]["response"]["error"]["scopes"] == ["records:read"]


@pytest.mark.parametrize("arguments", ['{"food": "fish"}', '{"food": "fi', "[]"])
async def test_a_hidden_tool_is_an_unknown_one_whatever_its_arguments(kit, shelter, arguments):
    guest = kit.for_run(token="guest-token")
    hidden, unknown = [await guest.run(chat(name, arguments)) for name in ("feed", "nope")]
    assert str(hidden.messages).replace("feed", "nope") == str(unknown.messages)
    assert (hidden.error.error, shelter.done) == ("not_found", [])


async def test_arguments_that_are_not_json_are_told_so(kit):
    broken = await kit.run(chat("find_pet", '{"pet_name": "Re'))
    assert broken.error.error == "invalid_input" and "not valid JSON" in broken.error.message
    assert (await kit.run(chat("search", ""))).ok


async def test_what_is_no_tool_call_is_the_programs_mistake(kit):
    for wrong in ({"type": "text", "text": "Hi"}, "find_pet", {"name": "search", "input": {}}):
        with pytest.raises(TypeError, match="not a tool call"):
            await kit.run(wrong)


@every_provider
async def test_the_key_is_the_run_and_the_call(kit, shelter, call):
    fish = call("feed", {"food": "fish"})
    first, again = await kit.run(fish), await kit.for_run("run").run(fish)
    assert (first.replayed, again.replayed, shelter.done) == (False, True, ["fish"])
    assert REPLAY_NOTE in str(again.messages)
    await kit.run(call("feed", {"food": "fish"}, id="c2"))
    await kit.for_run().run(fish)
    await kit.for_run(token=None).run(fish)
    assert shelter.done == ["fish"] * 3


async def test_calls_with_no_id_are_separate_writes(kit, shelter):
    for _ in range(2):
        result = await kit.run({"name": "feed", "args": {"food": "fish"}})
    assert shelter.done == ["fish", "fish"]
    assert "id" not in result.messages[0]["parts"][0]["function_response"]


async def test_a_model_that_retries_an_unknown_write_does_not_double_it(kit, shelter):
    tries = [await kit.run(chat("feed", {"food": "slow"}, id=id)) for id in ("c1", "c2")]
    assert [each.error.error for each in tries] == ["outcome_unknown", "duplicate_write"]
    assert shelter.done == ["slow"]


@every_provider
async def test_approval_suspends_a_call_and_the_model_never_sees_its_state(kit, shelter, call):
    asked = call("rehome", {"pet": "Rex"}, id=None if call is gemini else "c1")
    waiting = await kit.run(asked)
    assert "Rex (1)" in waiting.approval.summary
    assert "approval_required" in str(waiting.messages)
    assert waiting.approval.state not in str(waiting.messages)
    refused = await kit.resume(asked, waiting.approval, approved=False)
    assert (refused.error.error, shelter.done) == ("precondition_failed", [])
    for _ in range(2):
        assert (await kit.resume(asked, waiting.approval, approved=True)).value == "Gone."
    assert shelter.done == ["rehomed 1"]


async def test_an_approval_is_for_one_call_alone(kit, shelter):
    shelter.pets["2"] = "Tom"
    waiting = await kit.run(chat("rehome", {"pet": "Rex"}))
    other = await kit.resume(chat("rehome", {"pet": "Tom"}), waiting.approval, approved=True)
    assert "Tom" in other.approval.summary
    with pytest.raises(TypeError, match="True or False"):
        await kit.resume(waiting.call, waiting.approval, approved="no")
    assert shelter.done == []


def test_a_suspended_call_goes_on_after_a_restart(app, shelter, tmp_path):
    options = {"token": "vet-token", "journal": f"sqlite:///{tmp_path}/journal"}
    call = chat("rehome", {"pet": "Rex"})
    with Toolkit(app, **options) as kit:
        stored = json.dumps(kit.run(call).approval.to_json())
    with Toolkit(app, **options) as kit:
        assert kit.resume(call, error_from_json(json.loads(stored)), approved=True).ok
    assert (shelter.done, shelter.starts, shelter.running) == (["rehomed 1"], 2, False)


async def test_images_reach_each_provider(kit):
    url = f"data:image/png;base64,{PICTURE}"
    [item] = (await kit.run(responses("photo"))).messages
    assert item["output"] == [{"type": "input_image", "image_url": url}]
    [block] = (await kit.run(anthropic("photo"))).messages[0]["content"]
    source = {"type": "base64", "media_type": "image/png", "data": PICTURE}
    assert block["content"] == [{"type": "image", "source": source}]
    turn = messages_for(await kit.run_all([chat("photo", id="a"), chat("search", id="b")]))
    assert [message["role"] for message in turn] == ["tool", "tool", "user"]
    assert turn[2]["content"][1] == {"type": "image_url", "image_url": {"url": url}}


async def test_media_that_a_provider_refuses_is_named_in_words(kit):
    [block] = (await kit.run(anthropic("dossier"))).messages[0]["content"]
    kinds = [each["type"] for each in block["content"]]
    assert kinds == ["text", "text", "text", "document", "text"]
    assert "audio/wav" in block["content"][1]["text"]
    [message] = (await kit.run(chat("dossier"))).messages
    assert "application/pdf data" in message["content"] and "Good dog." in message["content"]


async def test_a_turns_reads_run_side_by_side_and_its_writes_in_order():
    app, together, order = App("x"), asyncio.Barrier(2), []

    @app.read(allow=roles("a"))
    async def meet() -> int:
        """Wait for another call."""
        return await together.wait()

    @app.write(allow=roles("a"), idempotent=True)
    async def switch(turns: int) -> None:
        """Take some turns of the loop."""
        for _ in range(turns):
            await asyncio.sleep(0)
        order.append(turns)

    async with asyncio.timeout(10), AsyncToolkit(app, caller=Caller("c", ["a"])) as kit:
        met = await kit.run_all([anthropic("meet", id="a"), anthropic("meet", id="b")])
        await kit.run_all([anthropic("switch", {"turns": turns}) for turns in (50, 0)])
    [message] = messages_for(met)
    assert [block["tool_use_id"] for block in message["content"]] == ["a", "b"]
    assert order == [50, 0]
    with pytest.raises(DefinitionError, match="no way to know its callers"):
        AsyncToolkit(app, token="t")


async def test_only_the_named_actions_are_exposed(build):
    kit = AsyncToolkit(build, caller=CALLERS["vet-token"], actions=["search"])
    assert [tool["name"] for tool in await kit.definitions("anthropic")] == ["search"]
    assert (await kit.run(chat("feed", {"food": "fish"}))).error.error == "not_found"
    with pytest.raises(DefinitionError, match="Did you mean 'search'"):
        AsyncToolkit(build, actions=["serach"])


def test_the_blocking_toolkit_serves_many_callers_from_one_start(app, shelter):
    kit, reports = Toolkit(app, journal=THROWAWAY), []
    with pytest.raises(RuntimeError, match="not running"):
        kit.run(chat("search"))
    with kit:
        assert kit.run(chat("find_pet", {"pet_name": "Rex"}), progress=reports.append).ok
        assert kit.run(chat("feed", {"food": "fish"})).error.error == "unauthenticated"
        assert kit.for_run(token="vet-token").run_all([chat("feed", {"food": "fish"})])[0].ok
        with pytest.raises(Unauthenticated):
            kit.for_run(token="wrong").definitions("anthropic")
    assert ([each.message for each in reports], shelter.starts) == (["looking"], 1)


def test_a_misspelt_option_is_refused(app):
    with pytest.raises(TypeError, match="no option 'tokn'"):
        Toolkit(app, tokn="vet-token")


@every_provider
async def test_no_error_speaks_of_a_key_to_a_model_that_has_none(call):
    app, endings = App("test"), [DidNotHappen(), TimeoutError()]

    def look() -> int:
        if endings == ["not yet"]:
            raise DidNotHappen
        return 7

    @app.write(allow=anyone, reconcile=look)
    async def pay(amount: int) -> int:
        """Pay."""
        raise endings.pop(0)

    async with AsyncToolkit(app, journal=THROWAWAY) as kit:
        results = [await kit.for_run(kit.run_id).run(call("pay", {"amount": n})) for n in (1, 1, 2)]
        endings.append("not yet")
        results += [await kit.run(call("pay", {"amount": 1}, id)) for id in ("c1", "c2")]
        endings.clear()
        results.append(await kit.run(call("pay", {"amount": 1}, "c3")))
    assert [result.error.error for result in results] == [
        "unavailable",
        "outcome_unknown",
        "key_conflict",
        "outcome_unknown",
        "duplicate_write",
        "duplicate_write",
    ]
    assert results[1].error.key == f"{kit.run_id}:c1"
    assert "with the same arguments" in str(results[4].messages)
    assert "key" not in str([each.messages for each in results]).replace("key_conflict", "")


@every_provider
def test_calls_that_share_an_id_are_each_a_write(app, shelter, call):
    with Toolkit(app, token="vet-token", journal=THROWAWAY) as kit:
        meals = [kit.run(call("feed", {"food": each})) for each in ("fish", "hay", "fish", "fish")]
    assert shelter.done == ["fish", "hay", "fish"]
    assert [each.replayed for each in meals] == [False, False, False, True]
