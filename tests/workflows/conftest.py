import textwrap

import pytest


@pytest.fixture
def write(request, operator_path):
    """Fill in the test module's `FILE` with a kernel's expression and a golden's."""

    def write(kernel="x", golden="x", more="", path=operator_path):
        path.write_text(request.module.FILE.format(kernel=kernel, golden=golden) + textwrap.dedent(more))
        return path

    return write
