import pytest

from sluice.errors import UserError
from sluice.tools.dashboard.server import listen


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("", "needs --viewer-tokens"),
        ("127.0.0.2", "needs --viewer-tokens"),
        ("a name", "must be an IP address"),
    ],
)
def test_ones_own_rights_are_served_on_the_usual_loopback_address_only(address, cause):
    with pytest.raises(UserError, match=cause):
        listen(address, 0, by_token=False)
