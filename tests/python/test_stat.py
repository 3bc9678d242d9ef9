"""`weft stat` on a Python process."""

import json
import os
import subprocess

import pytest
from common import script

import weft

SERVERS = {
    "blocking": """
        import weft
        with weft.listen("127.0.0.1:0") as server:
            print(server.port, flush=True)
            print(bytes(server.recv(tag=0x51)))
    """,
    "asyncio": """
        import asyncio, weft.asyncio
        async def serve():
            async with await weft.asyncio.listen("127.0.0.1:0") as server:
                print(server.port, flush=True)
                print(bytes(await server.recv(tag=0x51)))
        asyncio.run(serve())
    """,
}


def waiting_endpoints(pid):
    command = [os.environ["TEST_WEFT"], "stat", "--json", "--interval=20ms", str(pid)]
    # A sanitizer's runtime is preloaded for the interpreter, and the command has its own.
    output = subprocess.run(["env", "-u", "LD_PRELOAD", *command], capture_output=True, check=False)
    reactors = json.loads(output.stdout)["reactors"]
    endpoints = [each for reactor in reactors for each in reactor["endpoints"]]
    return [each for each in endpoints if each["progress"] == "stalled" and each["peers"]]


@pytest.mark.parametrize("way", SERVERS)
def test_a_waiting_receive_shows_and_goes_on(way):
    with (
        script(SERVERS[way]) as run,
        weft.connect(f"127.0.0.1:{int(run.stdout.readline())}") as client,
    ):
        client.send(b"unwanted", tag=1)
        while not (waiting := waiting_endpoints(run.pid)):
            pass
        assert waiting[0]["peers"][0]["pid"] == os.getpid()
        assert any("tag 0x51" in each["text"] for each in waiting[0]["pending"])
        client.send(b"last", tag=0x51)
        assert run.stdout.readline() == "b'last'\n"
