"""A project in a git repository, from the launch to the trainer."""

from tests.environment.conftest import PYTHON
from tests.library.test_ignoring import commit


def test_tracked_requirements_and_an_ignored_python_version_reach_the_setup(box, wheels, tmp_path):
    wheels.publish("tracked", "1.5")
    ignore = "*.txt\ndata/\n.python-version"
    commit(project := tmp_path / "project", "requirements.txt", "data/loader.py", ignore=ignore)
    (project / "requirements.txt").write_text("tracked")
    (project / ".python-version").write_text(PYTHON)
    (project / "data/corpus.bin").touch()
    show = 'python -c "import tracked; print(tracked.__version__)"; ls data; cat .python-version'
    launch = box("run", "box", show, "--sync", project, "--no-recover")
    assert "The hosts install from requirements.txt." in launch.stderr
    box("wait", "box")
    lines = box.logs("box", "-w", "1")
    assert [line["text"] for line in lines if line["stream"] == "stdout"] == [
        "1.5",
        "loader.py",
        PYTHON,
    ]
