tcp_sources = files(
  'dial.c',
  'eager.c',
  'link.c',
  'listen.c',
  'liveness.c',
  'places.c',
  'read.c',
  'rendezvous.c',
  'socket.c',
  'transport.c',
  'write.c',
)
