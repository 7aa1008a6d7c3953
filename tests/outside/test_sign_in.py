"""The official TypeScript clients sign in to an app that also has public tools, through a proxy."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.outside.conftest import TOOLS
from tests.web.conftest import serve  # noqa: F401
from tests.web.proxy import Proxy
from tests.web.shop import shop, verify
from toolrig import bearer


def metadata(request):
    url = str(request.base_url).rstrip("/")
    endpoints = {f"{name}_endpoint": f"{url}/{name}" for name in ("authorization", "token")}
    return JSONResponse({"issuer": url, "response_types_supported": ["code"], **endpoints})


ISSUER = Starlette(
    routes=[
        Route("/.well-known/oauth-authorization-server", metadata),
        Route("/token", JSONResponse({"access_token": "ada", "token_type": "Bearer"})),
    ]
)


@pytest.mark.parametrize("signed_out_mcp", [False, True])
@pytest.mark.parametrize("client", ["1 2025-11-25", "2 2025-11-25", "2 2026-07-28"])
def test_it_signs_in_unless_the_app_chooses_otherwise(
    outside,
    serve,  # noqa: F811
    tmp_path,
    client,
    signed_out_mcp,
):
    node, proxy = outside("node"), Proxy()
    script = shutil.copy(Path(__file__).with_name("sign_in.mjs"), tmp_path)
    (tmp_path / "node_modules").symlink_to(TOOLS / "npm" / "node_modules")
    issuer, url = serve(ISSUER), serve(proxy) + "/tools"
    choice = {"signed_out_mcp": True} if signed_out_mcp else {}
    proxy.to = serve(shop(auth=bearer(verify, issuer=issuer, url=url, **choice)).asgi())

    command = [node, script, *client.split(), f"{url}/mcp", issuer]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    seen = json.loads(ran.stdout)
    assert seen["caller"] == ("" if signed_out_mcp else "ada")
    assert ("payroll" in seen["tools"]) != signed_out_mcp
