"""A real agent, whose model is a script."""

import asyncio

import pytest
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel

from tests.toolkit.pets import PNG
from toolrig.common.environment import THROWAWAY
from toolrig.surfaces.toolkit.pydantic_ai import ActionToolset


def agent_that_calls(toolset, name, arguments, offered=None):
    """It answers a prompt with one call, always under the same id, and then stops."""

    async def script(messages, info):
        if offered is not None:
            offered.append({tool.name for tool in info.function_tools})
        if messages[-1].parts[-1].part_kind == "user-prompt":
            return ModelResponse([ToolCallPart(name, arguments, "call_0")])
        return ModelResponse([TextPart("Done.")])

    outputs = [str, DeferredToolRequests]
    return Agent(FunctionModel(script), toolsets=[toolset], output_type=outputs, deps_type=str)


def returned(run):
    parts = [part for message in run.all_messages() for part in message.parts]
    return [part for part in parts if isinstance(part, ToolReturnPart)][-1]


@pytest.fixture
def toolset(build):
    return ActionToolset(build, token="vet-token")


async def test_an_agent_completes_a_call(app, shelter):
    agent = agent_that_calls(ActionToolset(app), "find_pet", '{"pet_name": "Rex", "limit": null}')
    run = await agent.run("Find Rex.")
    assert (run.output, returned(run).content) == ("Done.", [{"name": "Rex", "age": 20}])
    assert (shelter.starts, shelter.running) == (1, False)


async def test_concurrent_runs_share_the_app_and_keep_their_callers(app, shelter):
    offered, toolset = [], ActionToolset(app, token=lambda ctx: ctx.deps, journal=THROWAWAY)
    agent = agent_that_calls(toolset, "feed", {"food": "fish"}, offered)
    await asyncio.gather(*(agent.run("Feed.", deps=each) for each in ("vet-token", "guest-token")))
    assert sorted("feed" in names for names in offered) == [False, False, True, True]
    assert (shelter.done, shelter.starts, shelter.running) == (["fish"], 1, False)


async def test_an_error_is_a_result(toolset):
    run = await agent_that_calls(toolset, "find_pet", {"petname": "Rex"}).run("Find Rex.")
    assert returned(run).outcome == "failed"
    assert "Did you mean 'pet_name'?" in returned(run).content


async def test_an_image_is_an_image(toolset):
    [image] = returned(await agent_that_calls(toolset, "photo", {}).run("Show.")).content
    assert isinstance(image, BinaryContent) and image.data == PNG


async def test_a_call_id_used_again_in_a_later_run_is_a_new_write(toolset, shelter):
    agent = agent_that_calls(toolset, "feed", {"food": "fish"})
    await agent.run("Again.", message_history=(await agent.run("Feed.")).all_messages())
    assert shelter.done == ["fish", "fish"]


async def test_a_call_id_used_again_in_one_run_is_a_new_write(toolset, shelter):
    foods = ["fish", "hay", "fish"]

    async def script(messages, info):
        said = ToolCallPart("feed", {"food": foods.pop()}, "call_0") if foods else TextPart("Done.")
        return ModelResponse([said])

    await Agent(FunctionModel(script), toolsets=[toolset]).run("Feed.")
    assert shelter.done == ["fish", "hay", "fish"]


class TestApproval:
    @pytest.fixture
    async def waiting(self, toolset):
        return await agent_that_calls(toolset, "rehome", {"pet": "Rex"}).run("Rehome Rex.")

    @staticmethod
    async def resume(toolset, waiting, approved=True, **more):
        answers = DeferredToolResults(approvals={"call_0": approved}, **more)
        agent = agent_that_calls(toolset, "rehome", {"pet": "Rex"})
        return await agent.run(
            message_history=waiting.all_messages(), deferred_tool_results=answers
        )

    async def test_it_runs_once_and_the_model_never_sees_the_state(self, toolset, waiting, shelter):
        details = waiting.output.metadata["call_0"]
        assert "Rex (1)" in details["summary"] and shelter.done == []
        first, again = [await self.resume(toolset, waiting) for _ in range(2)]
        assert (returned(first).content, shelter.done) == ("Gone.", ["rehomed 1"])
        assert "Nothing new was done" in returned(again).content["note"]
        assert details["state"].encode() not in ModelMessagesTypeAdapter.dump_json(
            first.all_messages()
        )

    async def test_a_denial_runs_nothing(self, toolset, waiting, shelter):
        assert returned(await self.resume(toolset, waiting, False)).outcome == "denied"
        assert shelter.done == []

    async def test_another_process_needs_the_metadata(self, build, waiting, shelter):
        asked_again = await self.resume(ActionToolset(build, token="vet-token"), waiting)
        assert isinstance(asked_again.output, DeferredToolRequests) and shelter.done == []
        elsewhere = ActionToolset(build, token="vet-token")
        await self.resume(elsewhere, waiting, metadata=waiting.output.metadata)
        assert shelter.done == ["rehomed 1"]

    async def test_the_person_is_asked_again_if_the_name_now_means_another_record(
        self, toolset, waiting, shelter
    ):
        shelter.pets = {"7": "Rex"}
        run = await self.resume(toolset, waiting)
        assert "Rex (7)" in run.output.metadata["call_0"]["summary"] and shelter.done == []

    async def test_an_answer_that_is_submitted_twice_approves_no_change(
        self, toolset, waiting, shelter
    ):
        shelter.pets = {"1": "Rex II"}
        _, again = [await self.resume(toolset, waiting) for _ in range(2)]
        assert shelter.done == []
        await self.resume(toolset, again, metadata=again.output.metadata)
        assert shelter.done == ["rehomed 1"]
