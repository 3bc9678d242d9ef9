reactor_sources = files(
  'acceptor.c',
  'copies.c',
  'epoll.c',
  'fork.c',
  'lock.c',
  'mailbox.c',
  'queue.c',
  'reactor.c',
  'room.c',
  'senders.c',
  'standard_fds.c',
  'thread.c',
  'wait.c',
  'waiter.c',
  'watch.c',
)
reactor_sources += liburing.found() ? files('intake.c', 'uring.c') : files('no_uring.c')
