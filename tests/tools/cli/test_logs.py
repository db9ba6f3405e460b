import subprocess
import sys

import pytest

SCRIPT = """
import sys, uvloop
from sluice.tools.cli import logs
logs.configure(logs.LogFormat.TEXT, verbose=False)
uvloop.new_event_loop().call_exception_handler({"message": sys.argv[1], "exception": RuntimeError(sys.argv[2])})
"""
CLOSED = "unable to perform operation on <TCPTransport closed=True reading=False 0x1>; the handler is closed"


@pytest.mark.parametrize(
    ("message", "error", "logged"),
    [
        ("Fatal error on SSL protocol", CLOSED, False),
        ("Fatal error on SSL protocol", "something else", True),
        ("Task exception was never retrieved", CLOSED, True),
    ],
)
def test_only_the_close_of_a_tls_connection_is_kept_out_of_the_log(message, error, logged):
    ran = subprocess.run(
        [sys.executable, "-c", SCRIPT, message, error], capture_output=True, text=True, check=True
    )
    assert (error in ran.stderr) == logged
