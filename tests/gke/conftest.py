from tests.support.kube.fixtures import kube  # noqa: F401
