simulation = executable(
  'simulation',
  'accesses.c',
  'arena.c',
  'large.c',
  'ledger.c',
  'messages.c',
  'native.c',
  'nodes.c',
  'simulation.c',
  'wire.c',
  'world.c',
  dependencies: [support, internals],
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
