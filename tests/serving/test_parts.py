import pytest
from fastapi import HTTPException

from serving.access import check_access
from serving.replica import score_each


def test_without_a_key_only_this_machine_is_answered():
    for host in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
        check_access(None, None, host)
    with pytest.raises(HTTPException, match="only its own machine"):
        check_access(None, "anything", "192.0.2.1")


def test_a_row_that_breaks_the_model_fails_alone():
    class Reciprocal:
        def score_rows(self, rows):
            return [1 / row for row in rows]

    first, broken, last = score_each(Reciprocal(), [2, 0, 4])
    assert (first, type(broken), last) == (0.5, ZeroDivisionError, 0.25)
