#!/usr/bin/env bash
# Run the agent's own tests on the hosts' Python: PYTHON310=/path/to/python3.10 python310.sh
# It installs the test tools into a scratch folder, so it needs a package index.
set -euo pipefail
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
.venv/bin/uv pip install --quiet --python "${PYTHON310:?name a Python 3.10}" \
  --target "$scratch" pytest==9.2.0 hypothesis==6.168.5 # the newest that run on 3.10

export LOOPBACK_GUARD_LOG="$scratch/off-loopback" GCE_METADATA_HOST=127.0.0.1:9
# test_unpacking.py needs the library, and so Python 3.11. The gang gets a third of its seeds.
PYTHONPATH="agent:.:$scratch" "$PYTHON310" -S -m pytest -q -c /dev/null --rootdir . --noconftest \
  --import-mode=importlib -p no:cacheprovider -p tests.hardening.bare \
  tests/agent tests/steps tests/diagnosis --ignore tests/agent/test_unpacking.py \
  'tests/simulation/test_gang.py::test_no_schedule_doubles_a_trainer_mixes_attempts_or_gets_stuck[0]'
test ! -e "$LOOPBACK_GUARD_LOG"
