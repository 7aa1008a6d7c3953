import copy
import pickle
from contextlib import contextmanager

import pytest

from toolrig import ActionError, DefinitionError, Internal, NotFound, UndeclaredError
from toolrig.contract.errors import BUILT_IN, TABLE, error_from_json
from toolrig.runtime.messages import refusal


class OutOfStock(ActionError):
    """There is not enough."""

    status = 409
    left: int
    note: str | None = None


def test_errors_are_equal_by_class_fields_and_message():
    assert OutOfStock(left=1) == OutOfStock("There is not enough.", left=1)
    assert OutOfStock(left=1) != OutOfStock(left=2)
    assert OutOfStock(left=1) != OutOfStock("Other words.", left=1)
    assert NotFound("x") != Internal("x")


def test_an_error_is_an_ordinary_exception():
    @contextmanager
    def passing_through():
        yield

    with pytest.raises(OutOfStock) as raised, passing_through():
        raise OutOfStock(left=1)
    assert pickle.loads(pickle.dumps(raised.value)) == copy.copy(raised.value) == raised.value


def test_every_row_of_the_table_is_a_class():
    assert {name: (kind.error_class, kind.status) for name, kind in BUILT_IN.items()} == {
        name: (row.error_class, row.status) for name, row in TABLE.items()
    }
    error = OutOfStock(left=1)
    assert (error.error, error.http_status, error.rpc_code) == ("out_of_stock", 409, 409)


def test_an_error_without_its_class_keeps_what_was_sent():
    sent = OutOfStock(left=1).to_json()
    assert error_from_json(sent, [OutOfStock]) == OutOfStock(left=1)
    for unknown in (error_from_json(sent), error_from_json(sent | {"left": "x"}, [OutOfStock])):
        assert (type(unknown), unknown.error) == (UndeclaredError, "out_of_stock")
    assert error_from_json(sent).to_json() == sent


@pytest.mark.parametrize("error", [OutOfStock(left="secret"), NotFound("secret \ud800")])
def test_an_error_that_cannot_be_sent_is_internal(error):
    outcome = refusal(error)
    assert type(outcome.error) is Internal
    assert b"secret" not in outcome.json


def test_an_unknown_class_is_a_mistake():
    with pytest.raises(DefinitionError, match="must be one of"):

        class Odd(ActionError):
            error_class = "fatal"
