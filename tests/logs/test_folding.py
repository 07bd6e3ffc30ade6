import time

import pytest

from tpudeck.logs.folding import LineFolder, is_odd
from tpudeck.logs.levels import levels
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.log_entries import ERROR, INFO, WARNING, Entry
from tpudeck.runs import log_reader

MAXTEXT = (
    "I1225 03:00:42.{0}21502 13982260249{0}800 metric_logger.py:318] completed step: {1}, seconds:"
    " 0.0{0}2, TFLOP/s/device: 1{0}.002, Tokens/s/device: 3{0}71.091, loss: {2}"
)


def graded(texts):
    return levels([(0, 0.0, 1, "stderr", text) for text in texts], False)[0]


def fold(*logs, lag=0.1):
    """Each log is one worker's lines. A worker runs `lag` seconds behind the one before."""
    entries = [
        Entry(round((n + worker * lag) * SECOND), worker, n, 1, "stderr", level, text)
        for worker, log in enumerate(logs)
        for n, (text, level) in enumerate(zip(log, graded(log), strict=True))
    ]
    return LineFolder().add(sorted(entries))


def odd_ones(rows, hosts):
    return [row.first.text for at, row in enumerate(rows) if is_odd(rows, at, hosts)]


@pytest.mark.parametrize(
    "line",
    [
        MAXTEXT.format("{0}", 13, 6.029),
        "E1225 02:57:42.5{0}   3{0}966 coordination_service.cc:1489] Shutdown barrier has failed",
        "2026-12-25 03:00:42,{0} - 41{0} - INFO - Loaded 12 shards",
        "2026-12-25 03:00:42.{0}: W tensorflow/core/util.cc:7] no TensorRT",
        "[2026-12-25T03:00:42.{0}Z] [t1v-n-4a5b6c7d-w-{0}] pid={0}77 ready",
        "INFO:absl:[process={0}][thread=Thread-{0}] Saved in 0.{0} seconds",
        "[rank{0}]: <Mesh object at 0x7f{0}a2c{0}bde0>",
        " 45%|████▌     | 45/100 [00:1{0:.1}<00:2{0:.1},  {0}.61it/s, loss=2.31]",
        "step 120 | loss 3.2100 | dt 0.0{0}s",
        '{{"t": 1798167450.{0}, "step": 2, "loss": 6.24, "step_time": 0.{0}}}',
    ],
)
def test_a_line_folds_though_times_ids_and_speeds_differ(line):
    (row,) = fold(*([line.format(worker)] for worker in ("1", "27", "305")))
    assert [entry.worker for entry in row.entries] == [0, 1, 2]


@pytest.mark.parametrize(
    "line",
    [
        MAXTEXT.format(1, 13, "6.02{0}"),
        MAXTEXT.format(1, "1{0}", 6.029),
        "step 120 | loss 3.21{0} | dt 0.055s",
        "loss 2.{0} step 5",
        "2026-12-25 03:00:42 step 120{0} loss 2.5",
        "2026-12-25 03:00:42 | step 120{0} | loss 2.5",
        "2026-12-25 03:00:42 [120{0}] loss 2.5",
        " 45%|████▌     | 4{0}/100 [00:12<00:20,  3.61it/s]",
        "RuntimeError: worker {0} did not answer",
        "ConnectionError: cannot reach 10.0.0.{0}",
        "ConnectionError: cannot reach t1v-n-4a5b6c7d-w-1{0}",
        "x" * 5000 + "{0}",
    ],
    ids=lambda line: line[-40:],
)
def test_a_differing_loss_step_or_error_is_never_folded_away(line):
    assert len(fold([line.format(1)], [line.format(2)])) == 2


def test_a_line_that_repeats_is_counted_once_a_worker_even_if_one_lags():
    rows = fold(*[["tick"] * 10] * 3, lag=2.5)
    assert [len(row.entries) for row in rows] == [3] * 10


def test_the_same_words_much_later_are_another_row():
    assert len(fold(["ready"], ["ready"], lag=600)) == 2


def test_the_worker_with_another_loss_stands_out_and_worker_0_reporting_alone_does_not():
    usual = ["step 1 | loss 2.5", "step 2 | loss 2.4", "step 3 | loss 2.3"]
    rows = fold([*usual, "saved"], usual, [usual[0], "step 2 | loss nan", usual[2]], usual)
    assert odd_ones(rows, 4) == ["step 2 | loss nan"]
    assert odd_ones(fold([usual[0], "step 2 | loss 9.4"], usual, usual), 3) == ["step 2 | loss 9.4"]


def test_nobody_is_odd_where_every_worker_says_its_own_thing():
    assert odd_ones(fold(*(["hello", f"shard {n} of 4"] for n in range(4))), 4) == []


def test_a_traceback_reads_whole_though_another_shares_its_lines():
    def traceback(frame, error):
        return ["Traceback (most recent call last):", f'  File "{frame}"', "    run()", error]

    rows = fold(traceback("a.py", "KeyError: 1"), traceback("b.py", "OSError: 2"), lag=5)
    assert [row.first.text for row in rows if row.workers & 0b10] == traceback("b.py", "OSError: 2")


def test_levels_come_from_what_a_line_says():
    lines = {
        "I1225 03:00:41.6 13 max_utils.py:891] Memstats unavailable, TypeError: none": INFO,
        "No errors found; error_rate 0.1": INFO,
        "W1225 03:00:25.3 13 pyconfig.py:105] No config file": WARNING,
        "utils.py:732: FutureWarning: `rope_scaling` is deprecated": WARNING,
        '{"level": "warning", "msg": "slow"}': WARNING,
        "step 7 | loss nan": WARNING,
        "\x1b[31mERROR\x1b[0m:root:it broke": ERROR,
        "F1225 02:57:42.5 31977 client.h:86] Terminating process": ERROR,
        "Traceback (most recent call last):": ERROR,
        "    main()": ERROR,
        "jaxlib.XlaRuntimeError: RESOURCE_EXHAUSTED": ERROR,
        "    indented, but after it": INFO,
    }
    assert dict(zip(lines, graded(lines), strict=True)) == lines


@pytest.mark.parametrize("last", [0, 1, 3, 9])
async def test_lines_of_a_moment_ago_count_among_the_last_rows(last):
    def line(n, age):
        return Entry(round((time.time() - age) * SECOND), 0, n, 1, "stdout", INFO, "abcde"[n])

    async def batches():
        yield [line(0, 60), line(1, 60), line(2, -60), line(3, -60)]
        yield []
        yield [line(4, -60)]

    shown = [
        row.first.text async for rows in log_reader.folded(batches(), 1, last) for row, _ in rows
    ]
    assert shown == [*"abcd"[max(4 - last, 0) :], "e"]


@pytest.mark.parametrize("reporter", range(4))
def test_whichever_worker_holds_process_0_may_report_alone(reporter):
    usual = ["step 1 | loss 2.5", "step 2 | loss 2.4"]
    logs = [usual] * 4
    logs[reporter] = [*usual, "saved a checkpoint", "eval done", "WARNING: the save was slow"]
    assert odd_ones(fold(*logs), 4) == []
    logs[reporter - 1] = [*usual, "retrying a shard"]
    assert odd_ones(fold(*logs), 4) == ["retrying a shard"]
