import threading
import warnings

import pytest

from rto_tf.base.messages import RTOWarning, silenced, warn


def test_silence_in_one_thread_reaches_no_other_and_changes_no_filter():
    with pytest.warns(RTOWarning) as caught:  # noqa: PT031
        filters = list(warnings.filters)
        with silenced():
            warn("dropped")
            assert warnings.filters == filters
            other = threading.Thread(target=warn, args=["kept"])
            other.start()
            other.join()
    assert [str(each.message) for each in caught] == ["kept"]
