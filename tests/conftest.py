"""What all tests share: a quiet TensorFlow, one core for each process, and the order of files."""

import gc
import os

import pytest

# These must be set before the libraries load, and they reach the processes that tests start.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("NO_GCE_CHECK", "true")  # No search for cloud credentials.
# Each core has a process of tests already, and a pool's idle threads spin while they wait.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(variable, "1")

# Importing TensorFlow and tracing graphs make objects by the million, and few are garbage.
gc.set_threshold(50_000)

# A long file that started last would leave the other processes idle. The rest follow these.
LONGEST_FIRST = (
    "tests/tfx_components/test_pipelines.py",
    "tests/laws/test_component.py",
    "tests/tfx_components/test_options.py",
    "tests/tfx_components/test_executor.py",
    "tests/test_examples.py",
    "tests/laws/test_agreement.py",
    "tests/test_docs.py",
    "tests/test_beam.py",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {path: place for place, path in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.nodeid.partition("::")[0], len(places)))


def pytest_collection_finish():
    # The modules stay to the end, so no later search for garbage needs to walk through them.
    gc.freeze()
