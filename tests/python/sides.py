"""The two processes of a test. Both run its function. The parent listens; its child connects."""

import asyncio
import concurrent.futures
import functools
import inspect
import multiprocessing

from common import PATIENCE, Child, deadline, other_threads_rest, wait_until

import weft
import weft.asyncio

STYLES = ["blocking", "asyncio", "uvloop"]


class Side:
    """One process of a test that makes blocking calls. The other is the default peer of `end`."""

    def __init__(self, style, transport, settings):
        self.style = style
        self.transport = transport
        self.settings = {"transports": transport, **settings}
        # A caller by name comes over TCP, and then moves to shared memory.
        if transport == "shm":
            self.settings["transports"] = "shm,tcp"
        self.is_child = False

    def run(self, body):
        self._pipe, childs_pipe = multiprocessing.Pipe()

        def in_child():
            self._pipe.close()
            self._pipe, self.is_child = childs_pipe, True
            self._take_part(body)

        with deadline():
            # A thread that is starting or ending may hold a sanitizer's lock across the fork.
            wait_until(other_threads_rest)
            with Child(in_child) as self.child, self._pipe:
                childs_pipe.close()
                self._take_part(body)

    def _take_part(self, body):
        with weft.Endpoint(**self.settings) as self.end:
            self.name = self.meet(None if self.is_child else self._listen())
            if self.is_child:
                self.end.peer = self.end.connect(self.name)
            else:
                self.end.peer = self.end.next_event().peer
            self.end.send(b"")
            self.end.recv()
            self._check_transport()
            self.meet()
            body()

    def _listen(self):
        return f"127.0.0.1:{self.end.listen('127.0.0.1:0')}"

    def _check_transport(self):
        assert self.end.peer_info().transport == self.transport

    def meet(self, value=None):
        """Wait for the other side, outside weft. Return its value, or else this side's."""
        self._pipe.send(value)
        theirs = self._pipe.recv()
        return value if theirs is None else theirs


class InThreads:
    """A blocking endpoint, with the calls that weft.asyncio awaits made in threads."""

    def __init__(self, endpoint):
        vars(self)["endpoint"] = endpoint

    def __setattr__(self, name, value):
        setattr(self.endpoint, name, value)

    def __getattr__(self, name):
        member = getattr(self.endpoint, name)
        if inspect.iscoroutinefunction(getattr(weft.asyncio.Endpoint, name, None)):
            return functools.partial(asyncio.to_thread, member)
        return member

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.close(timeout=0)


class AsyncSide(Side):
    """One process of a test that is a coroutine."""

    def open(self, **settings):
        """Open a further endpoint in the test's style."""
        settings = {**self.settings, **settings}
        if self.style == "blocking":
            return InThreads(weft.Endpoint(**settings))
        return weft.asyncio.Endpoint(**settings)

    def _take_part(self, body):
        if self.style == "uvloop":
            import uvloop

            loop = uvloop.new_event_loop()
        else:
            loop = asyncio.new_event_loop()
        complaints = []
        loop.set_exception_handler(lambda _, context: complaints.append(context))
        with concurrent.futures.ThreadPoolExecutor(32) as threads:
            loop.set_default_executor(threads)
            try:
                loop.run_until_complete(asyncio.wait_for(self._in_loop(body), PATIENCE / 2))
            finally:
                loop.close()
        assert not complaints

    async def _in_loop(self, body):
        async with self.open() as self.end:
            self.name = await self.meet(None if self.is_child else self._listen())
            if self.is_child:
                self.end.peer = await self.end.connect(self.name)
            else:
                self.end.peer = (await self.end.next_event()).peer
            await self.end.send(b"")
            await self.end.recv()
            self._check_transport()
            await self.meet()
            await body()

    async def meet(self, value=None):
        """As Side.meet(), but weft makes progress meanwhile."""
        self._pipe.send(value)
        await self.until(self._pipe.poll)
        theirs = self._pipe.recv()
        return value if theirs is None else theirs

    async def until(self, condition):
        """Make progress until the condition holds."""
        while not condition():
            if self.style == "blocking":
                with weft.Endpoint(transports="self") as idle:
                    try:
                        idle.recv(timeout=0.001)
                    except TimeoutError:
                        await asyncio.sleep(0)
            else:
                await asyncio.sleep(0.001)

    async def until_waiting(self, count):
        """Make progress until so many of the peer's messages wait for a receive."""
        await self.until(lambda: self.end.peer_info().waiting_messages == count)

    async def end_early(self, call, seconds):
        """Await call(), which a cancel or its timeout may end. Raise TimeoutError then."""
        if self.style == "blocking":
            return await call(timeout=seconds)
        task = asyncio.ensure_future(call())
        await asyncio.sleep(seconds)
        task.cancel()
        await asyncio.wait([task])
        if task.cancelled():
            raise TimeoutError
        return task.result()

    async def be_killed(self):
        await asyncio.Event().wait()
