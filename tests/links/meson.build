episodes = executable(
  'links-episodes',
  'accesses.c',
  'ending.c',
  'episodes.c',
  'history.c',
  'ledger.c',
  'messages.c',
  'nodes.c',
  dependencies: [support, weft_dep],
)

foreach profile, backend : promise_profiles
  simulated = profile.startswith('efa')
  test(
    ' '.join(['links-episodes', profile, backend]),
    simulated ? weft_efasim : episodes,
    args: simulated ? ['--', episodes] : [],
    env: {'TEST_PROFILE': profile, 'WEFT_BACKEND': backend},
    # .ci/efa runs that suite again, on an rdma-core that has RDMA write.
    suite: ['links', 'soak'] + (profile == 'efa-full' ? ['efa-own'] : []),
    timeout: 900,
  )
endforeach

if have_efa
  test(
    'links-episodes mixed',
    weft_efasim,
    args: ['--', episodes],
    env: {'TEST_PROFILE': 'efa-read', 'TEST_MIX': 'shm,efa,tcp efa,tcp shm,tcp tcp'},
    suite: ['links', 'soak'],
    timeout: 900,
  )
endif
