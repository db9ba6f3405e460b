import pytest

from tests.kube.faulty_server import api_error


@pytest.mark.parametrize(
    ("status", "message", "transient", "refused"),
    [
        (500, "etcdserver: leader changed", True, False),
        (500, 'Internal error occurred: failed calling webhook "a.example.com": EOF', True, True),
        (500, "etcdserver: request is too large", False, True),
        (400, 'admission webhook "a.example.com" denied the request: no', False, True),
        (409, "the object has been modified", False, False),
        (429, "too many requests", True, False),
    ],
)
def test_a_refusal_tells_whether_to_try_again_and_whether_nothing_was_written(
    status, message, transient, refused
):
    error = api_error(status, message)
    assert (error.transient, error.refused) == (transient, refused)
