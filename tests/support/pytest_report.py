"""A plug-in that has pytest report passes and skips in the words that ./dev counts."""

import pytest

EXIT_SKIP = 77


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("passed", []):
        terminalreporter.write_line(f"[       OK ] {report.nodeid}")
    for report in terminalreporter.stats.get("skipped", []):
        _, _, reason = report.longrepr
        terminalreporter.write_line(f"skipped: {reason.removeprefix('Skipped: ')}")


def pytest_sessionfinish(session, exitstatus):
    """Tell a file that skipped itself whole from one that has no tests."""
    stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and "skipped" in stats:
        session.exitstatus = EXIT_SKIP
