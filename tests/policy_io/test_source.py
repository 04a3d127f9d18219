"""Resolution of the `--policy` argument."""

import pytest

from rjax.errors import InputError
from rjax.policy_io.source import PolicySource


@pytest.mark.parametrize(
    ("command", "has_summary", "message"),
    [
        ("plan", True, "is a plan, and has no policy"),
        ("plan", False, "is not a finished run"),
        ("transfer", False, "is not a finished run"),
    ],
)
def test_resolve_rejects_run_directory_without_policy(tmp_path, command, has_summary, message):
    (tmp_path / "config.toml").write_text(f'command = "{command}"\n')
    if has_summary:
        (tmp_path / "summary.json").write_text("{}")
    with pytest.raises(InputError, match=message):
        PolicySource.resolve(tmp_path)
