reactor_sources = files(
  'copies.c',
  'epoll.c',
  'fork.c',
  'listener.c',
  'mailbox.c',
  'queue.c',
  'reactor.c',
  'thread.c',
  'uring.c',
  'wait.c',
  'waiter.c',
  'watch.c',
)
