tcp_sources = files(
  'answer.c',
  'call.c',
  'dial.c',
  'dial_stripe.c',
  'direct.c',
  'eager.c',
  'early.c',
  'encryption.c',
  'hello.c',
  'fixed_port.c',
  'inet.c',
  'interfaces.c',
  'link.c',
  'listen.c',
  'liveness.c',
  'named.c',
  'lookup.c',
  'name.c',
  'name_watch.c',
  'origin.c',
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
  tcp_sources += files('tls/context.c', 'tls/psk.c', 'tls/records.c', 'tls/session.c')
else
  tcp_sources += files('tls/absent.c')
endif
