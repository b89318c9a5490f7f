from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from cloudtag.data.shared_context import share_context


@given(st.permutations([0, 0, 1, 1, 2, 2, 3, 3]), st.sets(st.integers(0, 3)))
def test_setting_is_overridden_exactly_while_any_caller_is_inside(order, failing_callers):
    """Each caller enters at its first occurrence in `order`, and exits at its second."""
    setting = ["original"]

    @share_context
    def override_setting():
        original, setting[0] = setting[0], "override"
        yield original
        setting[0] = original

    def run_caller(caller):
        with suppress(KeyError), override_setting() as original:
            yield original
            if caller in failing_callers:
                raise KeyError(caller)

    active = {}
    for caller in order:
        if caller in active:
            next(active.pop(caller), None)
        else:
            active[caller] = run_caller(caller)
            assert next(active[caller]) == "original"
        assert setting == ["override" if active else "original"]
