libibverbs = dependency('libibverbs', required: get_option('efa'))
# That is rdma-core 44. Later abilities are found at run time.
libefa = dependency('libefa', version: '>= 1.2.44', required: get_option('efa'))
have_efa = libibverbs.found() and libefa.found()

efa_sources = files('absent.c')
if have_efa
  efa_sources = files(
    'ah.c',
    'choose.c',
    'control.c',
    'device.c',
    'dues.c',
    'eager.c',
    'handshake.c',
    'inline.c',
    'link.c',
    'link_pins.c',
    'liveness.c',
    'local_rank.c',
    'long.c',
    'memory.c',
    'order.c',
    'pairs.c',
    'pins.c',
    'poll.c',
    'rail.c',
    'rdma_core.c',
    'read.c',
    'receive.c',
    'receive_queue.c',
    'region.c',
    'registration.c',
    'retry.c',
    'rma.c',
    'segmented.c',
    'send.c',
    'share.c',
    'source.c',
    'status.c',
    'topology.c',
    'transfer.c',
    'transport.c',
    'verbs.c',
  )
  # Only the headers are needed: verbs.c loads the libraries at run time. As the library's own
  # dependencies, they would still be required by weft.pc.
  add_project_dependencies(
    libibverbs.partial_dependency(compile_args: true, includes: true),
    libefa.partial_dependency(compile_args: true, includes: true),
    language: 'c',
  )
endif
