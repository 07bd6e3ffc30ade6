"""Whatever a person writes is either read or refused with a reason, and never crashes a parser."""

import contextlib
import json
import math
import shlex
from collections import Counter
from pathlib import Path

import click
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.library.values import RECORD
from tpudeck import InvalidInput, RunSpec, Settings, SliceView
from tpudeck.config import env_files, run_files
from tpudeck.model import accelerators
from tpudeck.model.buckets import parse_bucket
from tpudeck.model.query import matcher
from tpudeck.spend import terms_file
from tpudeck_agent.steps import StepReader
from tpudeck_tui.cli.options import Duration

bounded = settings(
    max_examples=120,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)

ODD = ["", " ", "\0", "\n", "²", "٣", "İ", "9" * 400, "9" * 5000, "..", "/", "~", "~nobody-at-all"]
ODD += ["'", '"', "\\", "{", "$X", "-", "=", ":", "!", "x" * 300]


def made_of(*pieces):
    piece = st.sampled_from(pieces) | st.sampled_from(ODD) | st.text(max_size=3)
    return st.lists(piece, max_size=4).map("".join)


def toml_of(keys, *words):
    """Files that are TOML and have the right keys, so that they get as far as the values."""
    plain = st.sampled_from(["true", "0", "1", "-1", "1.5", "nan", "inf", "1e99", "9" * 30])
    plain |= st.sampled_from(["2027-03-31", "0001-01-01", "9999-12-31", "07:00:00"])
    plain |= (st.sampled_from(words) | made_of(*words)).map(
        lambda text: json.dumps(text, ensure_ascii=False)
    )

    def entries(values, glue):
        pairs = st.dictionaries(st.sampled_from(keys), values, max_size=3)
        return pairs.map(lambda table: glue.join(f"{k} = {v}" for k, v in table.items()))

    def holding(values):
        lists = st.lists(values, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        return lists | entries(values, ", ").map("{{{}}}".format)

    return entries(plain | holding(plain) | holding(holding(plain)), "\n").map(str.encode)


@pytest.fixture
def read_or_refused():
    """Lets a parser refuse an input, with a reason. Over the whole test it must do some of each."""
    outcomes = Counter()

    @contextlib.contextmanager
    def attempt():
        try:
            yield
        except (InvalidInput, click.BadParameter) as refusal:
            assert len(str(refusal).split()) > 3
            outcomes["refused"] += 1
        else:
            outcomes["read"] += 1

    yield attempt
    assert outcomes["read"] and outcomes["refused"], outcomes


@bounded
@given(made_of("1", "0", "2.5", "s", "m", "h", "d", "e9"))
@example("9" * 400 + "d")
@example("2.5h")
def test_a_duration_is_a_finite_time_or_refused(read_or_refused, text):
    with read_or_refused():
        assert 0 <= Duration().convert(text, None, None) < math.inf


@bounded
@given(st.integers(0, 9999), st.sampled_from([("s", 1), ("M", 60), (" h", 3600), ("d", 86400)]))
def test_a_duration_means_what_it_says(number, unit):
    assert Duration().convert(f" {number}{unit[0]} ", None, None) == number * unit[1]


@bounded
@given(made_of("gs://", "lab", "gs://lab/", "runs", "."))
@example("gs://lab/../other")
def test_a_bucket_reads_back_as_itself_and_stays_inside_its_folder(read_or_refused, text):
    with read_or_refused():
        found = parse_bucket(text)
        assert parse_bucket(found.url) == found
        assert not {".", "..", ""} & {*found.prefix.split("/")[:-1]}


@pytest.mark.parametrize(
    ("text", "bucket", "prefix"),
    [
        ("gs://lab", "lab", "tpudeck/"),
        (" my.lab/ ", "my.lab", "tpudeck/"),
        ("gs://lab/a/B_1/", "lab", "a/B_1/"),
    ],
)
def test_a_bucket_means_what_it_says(text, bucket, prefix):
    assert parse_bucket(text) == (bucket, prefix)


@pytest.mark.parametrize(
    ("text", "name", "chips", "hosts"),
    [("v4-32", "v4-32", 16, 4), ("V5E_16", "v5litepod-16", 16, 4), (" v6e-4", "v6e-4", 4, 1)],
)
def test_an_accelerator_means_what_it_says(text, name, chips, hosts):
    found = accelerators.parse(text)
    assert (found.name, found.chips, found.hosts) == (name, chips, hosts)


@bounded
@given(made_of("v4-", "V5E_", "v5litepod-", "v6e-", "tpu7x-", "8", "16", "0", "2x"))
@example("V5E_16")
def test_an_accelerator_reads_back_as_itself(read_or_refused, text):
    accelerators.recognise(text)
    with read_or_refused():
        found = accelerators.parse(text)
        assert accelerators.parse(found.name) == found and 1 <= found.hosts <= found.chips


@bounded
@given(made_of("name:", "zone:", "label:", "box", "us-", "v4", "spot"))
@example("colour:red")
def test_a_filter_and_its_opposite_divide_the_slices_between_them(read_or_refused, query):
    view = SliceView(RECORD.slice)
    with read_or_refused():
        matched = matcher(query)(view)
        if len(words := query.split()) == 1 and words[0][0] != "!" and words[0][-1] != ":":
            assert matcher(f"!{words[0]}")(view) != matched


def test_a_filter_means_what_it_says():
    view, ref = SliceView(RECORD.slice), RECORD.ref
    for query in ("", ref.name, f"name:{ref.name} zone:{ref.zone}", "!name:other"):
        assert matcher(query)(view), query
    for query in ("other", f"zone:{ref.name}", f"name:{ref.name} zone:other"):
        assert not matcher(query)(view), query


SETTINGS = "format project zone ssh_user ssh_port ssh_route ssh_bastion notify bucket projects keys"


@bounded
@given(toml_of(SETTINGS.split(), "lab", "iap", "gs://lab", "http://", "[", "a@b") | st.binary())
@example(b"a = " + b"[" * 5000)
@example(b"ssh_port = " + b"9" * 5000)
@example(b"ssh_port = 0x" + b"f" * 5000)
def test_settings(read_or_refused, tmp_path, monkeypatch, content):
    monkeypatch.setenv("TPUDECK_HOME", str(tmp_path))
    (tmp_path / "settings.toml").write_bytes(content)
    with read_or_refused():
        assert 0 < Settings.load().ssh_port < 65536


@bounded
@given(st.from_regex(r"[a-z][a-z0-9-]{4,20}", fullmatch=True), st.integers(1, 65535))
def test_settings_mean_what_they_say(tmp_path, monkeypatch, project, port):
    monkeypatch.setenv("TPUDECK_HOME", str(tmp_path))
    (tmp_path / "settings.toml").write_text(f'project = "{project}"\nssh_port = {port}')
    assert (Settings.load().project, Settings.load().ssh_port) == (project, port)


RUN_KEYS = [*RunSpec.__struct_fields__, "arguments", "options", "required", "extends", "when"]
RUN_KEYS.remove("command")


@settings(bounded, max_examples=300)
@given(toml_of(RUN_KEYS, "30m", "reference", "a=b", "gs://lab", "(?P<step>", "run.toml"))
@example(b'extends = "%s/a"' % (b"x" * 300))
@example(rb'sync = "~\u0000"')
def test_run_files(read_or_refused, tmp_path, content):
    (path := tmp_path / "run.toml").write_bytes(b'command = "train {name}"\n' + content)
    with read_or_refused():
        run_files.load(path).check()


@bounded
@given(st.integers(0, 999), st.integers(1, 999), st.text("abc 019'\"\\;*é=#", max_size=8))
def test_a_run_file_means_what_it_says(tmp_path, retries, minutes, word):
    lines = ['command = "train"', f"retries = {retries}", f'hang_timeout = "{minutes}m"']
    lines += ["[arguments]", f"note = {json.dumps(f'<{word}>')}"]
    (path := tmp_path / "run.toml").write_text("\n".join(lines))
    (spec := run_files.load(path)).check()
    assert (spec.retries, spec.hang_timeout) == (retries, minutes * 60)
    assert shlex.split(spec.command) == ["train", f"note=<{word}>"]


SPEND_KEYS = "daily_budget time_zone rate grant reservation types zones pricing starts ends"


@bounded
@given(toml_of(SPEND_KEYS.split(), "v4", "us-east5", "spot", "UTC", "$5", "Europe") | st.binary())
@example(b'time_zone = "%sb"' % (b"a/" * 2000))
def test_spend_files(read_or_refused, tmp_path, content):
    for heading in (b"", b"[[reservation]]\n"):
        (path := tmp_path / "spend.toml").write_bytes(heading + content)
        with read_or_refused():
            assert (terms_file.read(path).daily_budget or 0) >= 0


@bounded
@given(st.integers(1, 10**6), st.decimals("0.01", "99", places=2))
def test_a_spend_file_means_what_it_says(tmp_path, budget, rate):
    text = f'daily_budget = {budget}\n[[rate]]\ntypes = ["v4"]\nusd_per_chip_hour = {rate}'
    (path := tmp_path / "spend.toml").write_text(text)
    terms = terms_file.read(path)
    assert terms.daily_budget == budget
    assert [(each.types, each.usd_per_chip_hour) for each in terms.rates] == [(("v4",), rate)]


@bounded
@given(made_of("A=", "export ", "#", "\r\n", "\ufeff").map(str.encode) | st.binary())
def test_env_files(read_or_refused, tmp_path, content):
    (path := tmp_path / "env").write_bytes(content)
    with read_or_refused():
        assert all(map(str.isidentifier, env_files.read(path)))


@bounded
@given(st.dictionaries(st.sampled_from(["A", "b_2", "export"]), made_of("#", "\t", "value")))
def test_any_value_can_be_written_in_an_env_file(tmp_path, variables):
    variables = {key: value.replace("\r", "") for key, value in variables.items()}
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"'})
    text = "".join(f'{key}="{value.translate(escapes)}"\n' for key, value in variables.items())
    Path(tmp_path / "env").write_text(text, encoding="utf-8")
    assert env_files.read(tmp_path / "env") == variables


@bounded
@given(
    st.sampled_from(["step {} | loss {}", '{{"step": {}, "loss": {}}}', "iter {}: loss {}, lr 3"]),
    st.integers(0, 10**12),
    st.floats(-1e9, 1e9),
)
def test_a_step_line_gives_back_its_numbers(form, step, loss):
    reading = StepReader().feed(form.format(step, loss))
    assert (reading.step, reading.loss) == (step, loss)


@pytest.mark.parametrize("budget", [-math.inf, math.nan, 1e300])
def test_a_budget_that_could_not_be_stored_is_refused(budget):
    with pytest.raises(InvalidInput, match="budget"):
        RunSpec("true", budget=budget).check()


def test_an_env_file_in_the_home_of_an_unknown_user_is_refused():
    with pytest.raises(InvalidInput, match="Cannot read"):
        env_files.read("~nobody-at-all/env")
