"""The step to resume from is found."""

from tpudeck_agent import resuming
from tpudeck_agent.wire import Assignment, Newest, Resume


def newest(folder):
    resume = Resume("--step", folder, "")
    return resuming.newest(Assignment("1", "box", "1", 0, ("127.0.0.1",), "k", "t", resume=resume))


def test_the_folder_may_use_the_runs_name_but_no_unknown_variable(tmp_path):
    (tmp_path / "box/5").mkdir(parents=True)
    assert newest(f"{tmp_path}/$TPUDECK_RUN") == Newest(5)
    assert "uses $NO_SUCH" in newest(f"{tmp_path}/$NO_SUCH").trouble
    assert "neither" in newest("${RUN:-box}").trouble
