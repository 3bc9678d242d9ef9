"""A test that takes `me` runs in two connected processes, once for each transport.

One that is a coroutine also runs once for each style: under asyncio, under uvloop, and with the
blocking calls, where each task's call has a thread. See sides.py.
"""

import inspect

import pytest

pytest.register_assert_rewrite("common", "sides")

import sides  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "styles(*names): the only styles to run in")
    config.addinivalue_line("markers", "transports(*names): the only transports to run over")
    config.addinivalue_line("markers", "settings(**settings): for the endpoints of both sides")
    config.addinivalue_line("filterwarnings", "ignore:.*use of fork.*:DeprecationWarning")


def pytest_generate_tests(metafunc):
    def chosen(name, default):
        mark = metafunc.definition.get_closest_marker(name)
        return mark.args if mark else default

    if "me" not in metafunc.fixturenames:
        return
    is_coroutine = inspect.iscoroutinefunction(metafunc.function)
    plans = [
        (style, transport)
        for style in chosen("styles", sides.STYLES if is_coroutine else ["blocking"])
        for transport in chosen("transports", ["shm", "tcp"])
    ]
    metafunc.parametrize("me", plans, ids="-".join, indirect=True)


@pytest.fixture
def me(request):
    style, transport = request.param
    if style == "uvloop":
        pytest.importorskip("uvloop")
    mark = request.node.get_closest_marker("settings")
    kind = sides.AsyncSide if inspect.iscoroutinefunction(request.function) else sides.Side
    return kind(style, transport, mark.kwargs if mark else {})


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    names = inspect.signature(pyfuncitem.obj).parameters
    if "me" not in names:
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in names}
    arguments["me"].run(lambda: pyfuncitem.obj(**arguments))
    return True
