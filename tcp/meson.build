tcp_sources = files(
  'answer.c',
  'dial.c',
  'direct.c',
  'eager.c',
  'inet.c',
  'interfaces.c',
  'link.c',
  'listen.c',
  'liveness.c',
  'lookup.c',
  'name.c',
  'pieces.c',
  'poll.c',
  'post.c',
  'read.c',
  'rendezvous.c',
  'sealed.c',
  'socket.c',
  'stream.c',
  'stripes.c',
  'transport.c',
  'write.c',
)

openssl = dependency('openssl', version: '>= 1.1.1', required: get_option('tls'))
if openssl.found()
  tcp_sources += files('tls/records.c')
else
  tcp_sources += files('tls/absent.c')
endif
