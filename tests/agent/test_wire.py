import contextlib
import dataclasses
import hmac
import json
import types
import typing
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tpudeck_agent.gang import link
from tpudeck_agent.gang.worker import SavedState
from tpudeck_agent.protocol import wire

RUN = wire.Assignment("run1", "box", "inc1", 0, ("127.0.0.1", "127.0.0.2"), "secret", "true")
ORDER = wire.Order(3, "running", 2)
KINDS = wire.Assignment, wire.Status, wire.BucketStatus, wire.LimitReport, SavedState
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.just(10**400)
    | st.floats()
    | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)
bounded = settings(
    max_examples=100,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def any_of(kind, random):
    """With every field filled, from its annotations alone, so that a new field is covered too."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        fields = typing.get_type_hints(kind).items()
        return kind(**{name: any_of(field, random) for name, field in fields})
    if origin in (types.UnionType, typing.Union):
        return any_of(random.choice([*arguments, *arguments[:-1] * 3]), random)
    if origin is tuple:
        kinds = arguments[:1] * random.randrange(3) if arguments[-1] is ... else arguments
        return tuple(any_of(each, random) for each in kinds)
    if origin is dict:
        return {any_of(str, random): any_of(arguments[1], random)}
    choices = {
        str: ["", "a\nb", "灵\0", "\udc80"],
        int: [0, -1, 2**70],
        float: [0.0, 0.1, -1e300, float("inf")],
        bool: [False, True],
        type(None): [None],
    }
    return random.choice(arguments if origin is typing.Literal else choices[kind])


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


@bounded
@given(st.sampled_from(KINDS), st.randoms(use_true_random=True), JSON)
def test_every_message_survives_the_trip_and_any_json_in_any_field_fits_or_is_refused(
    kind, random, junk
):
    frame = wire.encode(message := any_of(kind, random))
    data = json.loads(frame)
    assert b"\n" not in frame and wire.decode(kind, data) == message
    holder, key = random.choice(list(places(data)))
    holder[key] = junk
    for spoiled in (data, junk):
        with contextlib.suppress(ValueError):
            again = wire.encode(wire.decode(kind, spoiled))
            assert wire.encode(wire.decode(kind, json.loads(again))) == again


@bounded
@given(st.binary() | JSON.map(lambda junk: json.dumps(junk).encode()), st.booleans())
@example(b"[" * 10**5, True)
def test_any_bytes_on_the_gangs_wire_are_refused_even_when_signed(body, signed):
    signature = hmac.new(RUN.key.encode(), body, "sha256").hexdigest().encode()
    with pytest.raises(ValueError):
        link.unseal(RUN, wire.Order, signature + b" " + body if signed else body)


def test_a_frame_with_any_one_byte_changed_is_refused():
    frame = link.seal(RUN, ORDER)
    for at in range(len(frame)):
        with pytest.raises(ValueError):
            link.unseal(RUN, wire.Order, frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :])


def test_fields_from_a_newer_version_are_ignored_and_wrong_types_refused():
    data = json.loads(wire.encode(RUN))
    assert wire.decode(wire.Assignment, data | {"from_the_future": 1}) == RUN
    wrongs = {"worker": "0"}, {"peers": "ab"}, {"env": []}, {"retries": None}
    for wrong in (*wrongs, {"hang_timeout": 10**400}):
        with pytest.raises(ValueError, match="not a valid Assignment"):
            wire.decode(wire.Assignment, data | wrong)


@pytest.mark.parametrize("other", [{"key": "guess"}, {"run_id": "run0"}, {"incarnation": "inc0"}])
def test_a_message_counts_only_for_its_own_key_run_and_incarnation(other):
    assert link.unseal(RUN, wire.Order, link.seal(RUN, ORDER)) == ORDER
    with pytest.raises(ValueError):
        link.unseal(RUN, wire.Order, link.seal(replace(RUN, **other), ORDER))
