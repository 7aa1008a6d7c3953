"""The gate on Atlas, and on a server that is not toolrig's."""

import pytest

from tests.gate.conftest import EXAMPLES, FILE, Gated, gaps


@pytest.fixture
def atlas(tmp_path):
    atlas = Gated(tmp_path / "atlas").copy(EXAMPLES / "atlas")
    return atlas.edit(FILE, "sandboxed =", 'surfaces = ["mcp"]\nsandboxed =')


def test_atlas_passes_and_waives_only_the_model_rules(atlas):
    ran = atlas.gate()
    assert ran.exit_code == 0, ran.output
    facts = [each["facts"] for id, each in ran.checks.items() if id.startswith("gate:")]
    waived = {each["rule"] for each in facts if each["state"] != "met"}
    assert waived == {"selection", "interpretation"}


def test_atlas_without_its_second_delta_tools(atlas, monkeypatch):
    monkeypatch.setattr("toolrig.testing.plan.FAMILIES", ["example"])
    ran = atlas.without("'Tulsa'", name="atlas/fakes/fixtures.sql").gate()
    dead = {id: message for id, message in gaps(ran).items() if "Dead branch" in message}
    tools = ("get_account", "list_orders", "list_tickets", "open_ticket")
    message = "Dead branch: the resolver of `account` never gave several."
    assert dead == {f"gate:{tool}:resolvers": message for tool in tools}


def test_a_fastmcp_server_is_held_to_the_rules_that_need_no_app(tmp_path, one_fault):
    shop = Gated(tmp_path / "shop").copy(EXAMPLES / "fastmcp")
    shop.append(
        '[[upstreams.orders.contract]]\nrequest = "GET /orders"\nstatus = 200\n'
        '[[upstreams.orders.contract]]\nrequest = "GET /nothing"\nstatus = 404\n'
    )
    ran = shop.waive("selection").gate()
    states = {id: c["facts"]["state"] for id, c in ran.checks.items() if id.startswith("gate:")}
    assert states["gate:place_order:retry"] == states["gate:place_order:settle"] == "met"
    assert states["gate:cancel_order:settle"] == states["gate:orders:contract"] == "met"
    assert {id.split(":")[2] for id in ran.failed} == {"interpretation"}
    assert gaps(ran)["gate:get_product:interpretation"].endswith("of the class unclassified.")
