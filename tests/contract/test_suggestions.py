import pytest

from toolrig.common.text import nearest

FAULTS = ["timeout", "timeout_after_commit", "reset_after_commit", "Error", "error", "ERROR"]


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("tiemout", "timeout"),
        ("Timeout-After-Comit", "timeout_after_commit"),
        ("ERRO", "ERROR"),
        ("erro", "error"),
        ("garbage", None),
        ("", None),
        ("timeout" * 1_000_000, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_nearest_word(word, meant):
    assert nearest(word, FAULTS) == meant


def test_the_nearest_of_many_or_of_none():
    assert nearest("sku-4171x", [f"SKU-{number}" for number in range(4000, 5000)]) == "SKU-4171"
    assert nearest("word", []) is None
