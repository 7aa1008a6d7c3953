import pytest

from toolrig.testing.families.compare import differing_fields


@pytest.mark.parametrize(
    ("value", "clean", "fields"),
    [
        ({"n": 1, "at": 3}, [{"n": 1, "at": 1}, {"n": 1, "at": 2}], []),
        ({"n": 0, "at": 3}, [{"n": 1, "at": 1}, {"n": 1, "at": 2}], ["result.n"]),
        ([2, 1], [[1, 2], [1, 2]], []),
        ({"ids": []}, [{"ids": ["a"]}, {"ids": ["b"]}], ["result.ids"]),
        ({"ids": None}, [{"ids": []}, {"ids": []}], ["result.ids"]),
        ({"n": 1, "stale": True}, [{"n": 1}, {"n": 1}], ["result.stale"]),
        ("3 open at 10:03", ["3 open at 10:01", "3 open at 10:02"], []),
        ("0 open at 10:03", ["3 open at 10:01", "3 open at 10:02"], ["result"]),
        ('{"n":0,"at":3}', ['{"n":1,"at":1}', '{"n":1,"at":2}'], ["result.n"]),
        ("n=0;trace=c", ["n=3;trace=a", "n=3;trace=b"], ["result"]),
        ("Free: c, a, b.", ["Free: a, b, c.", "Free: a, c, b."], []),
        ("(b a) at 10:03", ["(a b) at 10:01", "(a b) at 10:02"], []),
        ("Free: a, b.", ["Free: a, b, c.", "Free: c, a, b."], ["result"]),
        ("Free: ?, b, c.", ["Free: a, b, c.", "Free: a, c, b."], ["result"]),
        ({"n": "1"}, [{"n": 1}, {"n": 1}], ["result.n"]),
        ({"n": True}, [{"n": 1}, {"n": 1}], ["result.n"]),
    ],
)
def test_only_what_clean_runs_agree_on_is_compared(value, clean, fields):
    assert differing_fields(value, clean) == fields


def test_a_volatile_field_is_left_out_at_any_depth():
    clean = [{"meta": {"tries": 1}, "entries": 1}] * 2
    value = {"meta": {"tries": 2}, "entries": 2}
    for name in ("tries", "meta", "meta.tries"):
        assert differing_fields(value, clean, [name]) == ["result.entries"]
