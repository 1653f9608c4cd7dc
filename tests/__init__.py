"""The tests mirror the packages of seqfeat. `e2e` tests the whole program, and `support` holds helpers."""

import pytest

# This must run before the helpers are imported, so that their failed assertions show the values compared.
pytest.register_assert_rewrite("tests.support")
