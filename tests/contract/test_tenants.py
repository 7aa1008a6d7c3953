from types import SimpleNamespace
from uuid import UUID

import pytest

from toolrig import Caller


@pytest.mark.parametrize(
    "claims",
    [
        {"tid": "7"},
        {"org_id": 7},
        {"tenantId": "7"},
        {"custom:tenant_id": "7"},
        {"https://shop.example/org_id": "7"},
        {"urn:zitadel:iam:org:id": "7"},
        {"o": {"id": "7", "rol": "admin"}},
        {"firebase": {"tenant": "7", "sign_in_provider": "password"}},
        {"organization": ["7"]},
        {"organization": {"7": {}}},
    ],
)
def test_the_usual_claims_name_the_tenant(claims):
    assert Caller("ann", claims={"sub": "ann", "jti": "1", **claims}).tenant == "7"


def test_what_names_no_one_tenant_is_not_taken_for_one():
    claims = {"organization": ["a", "b"], "org": None, "tenant": True, "firebase": {"a": 1}, 5: 5}
    assert Caller("ann", claims=claims).within({"tenant": object()}).identity == ("ann",)


def test_a_given_tenant_comes_before_the_claims():
    assert Caller("ann", claims={"tid": "a"}, tenant="b").identity == ("ann", "b")
    assert Caller("ann", claims={"tid": "a"}, tenant="").identity == ("ann",)
    with pytest.raises(TypeError, match="A tenant is text"):
        Caller("ann", tenant=object())


def test_every_tenant_that_is_named_is_part_of_who_calls():
    ann = Caller("ann", claims={"workspace_id": "w", "tid": "corp"})
    assert (ann.tenant, ann.identity) == ("corp", ("ann", "corp", "w"))
    assert ann.within({"tenant": "corp"}) is ann
    assert ann.within({"tenant": "acme"}).identity == ("ann", "corp", "w", "acme")

    row = SimpleNamespace(id=UUID(int=1), balance=5)
    assert Caller("").within({"tenant": row}).tenant == str(row.id)


@pytest.mark.parametrize("claim", ["account_id", "team_id"])
def test_the_requests_tenant_comes_before_a_claim_that_may_mean_something_else(claim):
    ann = Caller("ann", claims={claim: 991})
    placed = ann.within({"tenant": "acme"})
    assert (ann.tenant, placed.tenant) == ("991", "acme")
    assert placed.within({"tenant": "acme"}).identity == placed.identity == ("ann", "acme", "991")
    assert Caller("ann", claims={claim: 991, "tid": "a"}).within({"tenant": "b"}).tenant == "a"
