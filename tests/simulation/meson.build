# host.c has a GPU of its own. The rest of the CUDA code must not be linked in beside it.
no_cuda = static_library(
  'no-cuda',
  '../../mem/no_cuda.c',
  c_args: '-Dweft_cuda_kind=unused_kind',
  dependencies: internals.partial_dependency(compile_args: true, includes: true),
)

simulation = executable(
  'simulation',
  'accesses.c',
  'arena.c',
  'batches.c',
  'host.c',
  'large.c',
  'ledger.c',
  'messages.c',
  'native.c',
  'nodes.c',
  'simulation.c',
  'views.c',
  'wire.c',
  'world.c',
  link_whole: no_cuda,
  dependencies: [support, internals],
  link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=reallocarray',
)

# Each core takes a share of the operations.
foreach share : ['0', '1']
  test(
    'simulation ' + share,
    simulation,
    env: {'TEST_SHARES': '2', 'TEST_SHARE': share, 'GLIBC_TUNABLES': 'glibc.malloc.tcache_count=0'},
    suite: ['simulation', 'soak'],
    timeout: 1800,
  )
endforeach
