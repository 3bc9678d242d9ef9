"""A parent and its child exchange a message each way."""

import os

import weft

server = weft.listen("127.0.0.1:0")
if os.fork() == 0:
    with weft.connect(f"127.0.0.1:{server.port}") as client:
        client.send(b"hello", tag=7)
        print(bytes(client.recv()).decode())
else:
    message = server.recv()
    server.send(f"got {bytes(message)!r} over {message.protocol}".encode(), message.peer)
    os.wait()
