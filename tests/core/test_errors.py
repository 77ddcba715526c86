import json

import pytest

from bellmesh.core.errors import EnvironmentFault, raised_in_compiled_code, summarise, users_frame
from bellmesh.core.objective import Objective


def fail_in_a_library():
    json.loads("{")


def fail_in_bellmesh():
    Objective(discount=2)


@pytest.mark.parametrize("function", [fail_in_a_library, fail_in_bellmesh])
def test_the_users_line_is_named_and_not_the_last_one(function):
    with pytest.raises(ValueError) as caught:
        function()
    assert summarise(caught.value).endswith(f"(test_errors.py, line {function.__code__.co_firstlineno + 1})")
    assert not raised_in_compiled_code(caught.value)


def test_the_users_frame_is_found_through_an_error_that_wraps_theirs():
    with pytest.raises(EnvironmentFault) as caught:
        try:
            fail_in_a_library()
        except ValueError as error:
            raise EnvironmentFault("At step 1") from error
    assert users_frame(caught.value).name == "fail_in_a_library"
    assert users_frame(ValueError("never raised")) is None
