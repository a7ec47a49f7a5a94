import warnings

import pytest


@pytest.fixture(autouse=True)
def no_noise(caplog):
    """No warning or log line of a decoder may reach the user."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert [str(warning.message) for warning in caught] == []
    assert caplog.get_records("call") == []
