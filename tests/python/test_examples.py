"""The programs that a user sees first."""

import re
import textwrap
from pathlib import Path

from common import free_port, interpreter, script

ROOT = Path(__file__).parents[2]


def test_hello():
    with interpreter(ROOT / "examples/hello.py") as run:
        pass
    assert run.output == "got b'hello' over shm-inline\n"


def test_the_programs_of_the_manual_run_without_numpy():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    port = str(free_port())
    _, server, client = blocks[0].replace("4000", port).split("\n\n")
    in_loop = next(block for block in blocks if "weft.asyncio" in block).replace("4000", port)
    main = f"async def main():\n{textwrap.indent(in_loop, '    ')}    print(bytes(reply))\n"
    start = "import asyncio, sys\nsys.modules['numpy'] = None\nimport weft\n"
    for caller in [client, main + "asyncio.run(main())"]:
        with script(start + server), script(start + caller) as run:
            pass
        assert run.output == "b'pong'\n"
