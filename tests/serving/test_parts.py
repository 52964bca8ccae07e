import pytest
from fastapi import HTTPException

from serving.access import check_access


def test_without_a_key_only_this_machine_is_answered():
    for host in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
        check_access(None, None, host)
    with pytest.raises(HTTPException, match="only its own machine"):
        check_access(None, "anything", "192.0.2.1")
