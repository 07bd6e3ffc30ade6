"""The step to resume from must reach the trainer."""

import pytest

from tpudeck import InvalidInput, RunSpec


@pytest.mark.parametrize(
    "command",
    [
        "python t.py 2>&1 | tee log",
        "python t.py | ./filter",
        "./train && echo done",
        "python t.py  # it's long",
        "python t.py;",
        "python t.py &",
        "(cd src; python t.py)",
        "if true; then python t.py; fi",
        "bash -c 'python t.py'",
        "python - <<END\nprint(1)\nEND",
    ],
)
def test_a_command_whose_trainer_would_miss_the_flag_is_refused(command):
    RunSpec(command).check()
    with pytest.raises(InvalidInput, match="TPUDECK_RESUME_STEP"):
        RunSpec(command, checkpoints="c").check()


@pytest.mark.parametrize(
    "command",
    [
        "cd src && A=1 python t.py > log 2>&1\n",
        "# first\npython prepare.py &&\n  python t.py \\\n  --name 'a | b # c' --tag x#1",
        'cat data | python t.py --n $(ls | wc -l) --m $((1 + 2)) "a;b" ${#X}',
        "python t.py $TPUDECK_RESUME_STEP | tee log",
    ],
)
def test_a_command_that_ends_in_its_trainer_or_takes_the_step_itself_is_accepted(command):
    RunSpec(command, checkpoints="c").check()
