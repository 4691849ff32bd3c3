import pytest

from chaos.checker import Stored, check
from chaos.traffic import FAILURE, PERMIT, Call

PERMITTED = [Call(7, PERMIT, began=1.0, ended=2.0)]
DENIED = [Call(7, FAILURE, began=1.0, ended=2.0)]
ALLOWED = "7 allow 1.5\n"
RECORD = Stored(7, "emission", permits=True)
REPORT = Stored(7, "agent_denial", permits=False)


def test_a_permit_that_all_gave_and_the_stream_holds_is_no_breach_even_if_hedged():
    assert not any(check(PERMITTED, [ALLOWED + "7 allow 9.0\n", ALLOWED], [RECORD]))


@pytest.mark.parametrize("log", ["", "8 allow 1.5\n", "7 deny 1.5\n", "7 allow 2.5\n"])
def test_a_permit_needs_a_timely_allow_from_every_interceptor(log):
    assert check(PERMITTED, [ALLOWED, log], [RECORD]).permits_not_given == {7}


def test_a_permit_that_only_the_stream_holds_must_have_been_given_too():
    assert check(DENIED, [ALLOWED, ""], [RECORD]).permits_not_given == {7}


@pytest.mark.parametrize("stream", [[], [REPORT], [RECORD._replace(permits=False)]])
def test_only_a_recorded_permit_covers_a_permit_that_was_heard(stream):
    assert check(PERMITTED, [ALLOWED], stream).permits_not_recorded == {7}


def test_an_agents_report_may_stand_beside_a_late_permit_but_only_once():
    assert not any(check(DENIED, [ALLOWED], [RECORD, REPORT]))
    assert check(DENIED, [ALLOWED], [RECORD, REPORT, REPORT]).recorded_twice == {7}
