"""Behind a proxy at /tools, and the sign-in of an app that has a public tool."""

from urllib.parse import urljoin

import httpx2
import pytest

from tests.web.proxy import Proxy
from tests.web.shop import shop, verify
from toolrig import bearer
from toolrig.testing import Rig

ISSUER = "https://id.example.test"


@pytest.mark.parametrize("keeps_host", [False, True])
@pytest.mark.parametrize("ending", ["", "/", "/mcp"])
def test_the_addresses_in_the_openapi_document_work(serve, keeps_host, ending):
    proxy = Proxy(keeps_host)
    origin = serve(proxy)
    proxy.to = serve(shop(auth=bearer(verify, issuer=ISSUER, url=f"{origin}/tools{ending}")).asgi())
    with httpx2.Client(trust_env=False, verify=False, headers={"Origin": origin}) as client:
        found = client.get(f"{origin}/tools/openapi.json")
        base = urljoin(str(found.url), found.json()["servers"][0]["url"]).rstrip("/")
        assert client.post(f"{base}/api/add", json={"a": 1}).json() == 1
        assert f"{origin}/tools/mcp" in client.get(f"{origin}/tools/nothing").text


@pytest.mark.parametrize("path", ["/mcp", "/rpc", "/api/add"])
async def test_the_public_host_and_origin_are_allowed_and_no_others(path):
    async with Rig(shop(auth=bearer(verify, issuer=ISSUER, url="https://a.test/tools"))) as rig:
        for headers, refusal in [
            ({"Host": "a.test"}, None),
            ({"Origin": "https://a.test"}, None),
            ({"Host": "b.test"}, 421),
            ({"Origin": "http://a.test"}, 403),
            ({"Origin": "https://a.test:8443"}, 403),
        ]:
            status = (await rig.request("POST", path, json={}, headers=headers)).status
            assert (status if status in (421, 403) else None) == refusal, headers


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
async def test_with_an_issuer_mcp_challenges_though_some_tools_are_public(revision):
    async with Rig(shop(auth=bearer(verify, issuer=ISSUER))) as rig:
        reply = await rig.client(revision=revision).attempt("add", {"a": 1})
        assert reply.status == 401 and "resource_metadata=" in reply.challenge
        assert await rig.client(revision=revision, token="bob").call("add", {"a": 1}) == 1
        for via in set(rig.vias) - {"mcp"}:
            assert await rig.client(via=via).call("add", {"a": 1}) == 1


@pytest.mark.parametrize(
    "asgi",
    [
        lambda: shop(auth=bearer(verify, issuer=ISSUER, signed_out_mcp=True)).asgi(),
        lambda: shop(auth=bearer(verify, issuer=ISSUER)).asgi(mcp=["add"]),
        lambda: shop(auth=bearer(verify)).asgi(),
    ],
    ids=["chosen", "nothing to sign in for", "nowhere to sign in"],
)
async def test_otherwise_a_signed_out_client_gets_the_public_tools(asgi):
    async with Rig(asgi()) as rig:
        assert await rig.client().call("add", {"a": 1}) == 1
