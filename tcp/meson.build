tcp_sources = files(
  'dial.c',
  'direct.c',
  'eager.c',
  'inet.c',
  'link.c',
  'listen.c',
  'liveness.c',
  'read.c',
  'rendezvous.c',
  'socket.c',
  'transport.c',
  'write.c',
)
