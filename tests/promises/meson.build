# To keep the run short, each profile takes one back end.
promise_profiles = {'shm': default_backend, 'shm-sar': 'epoll', 'tcp': default_backend}
if have_efa
  promise_profiles += {'efa-send': 'epoll', 'efa-full': default_backend}
endif

scenario = declare_dependency(
  link_with: static_library(
    'scenario',
    'leftovers.c',
    'scenario.c',
    dependencies: support.partial_dependency(compile_args: true, includes: true),
    include_directories: public_includes,
  ),
)

wrapped = '''
  malloc calloc realloc reallocarray aligned_alloc asprintf
  socket accept4 epoll_create1 epoll_ctl eventfd timerfd_create memfd_create bind listen connect
  getsockname getsockopt setsockopt sendmsg getifaddrs ftruncate64 fallocate64 fstat64 mmap64 madvise
  getrandom io_uring_queue_init_params io_uring_ring_dontfork dlvsym
'''.split()
faults = declare_dependency(
  sources: 'faults.c',
  link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped),
  dependencies: internals,
)

promises = {
  'confined': {},
  'crowd': {'soak': true, 'sources': ['members.c']},
  'floods': {'soak': true},
  'guest': {},
  'kills': {'soak': true},
  'limits': {'dependencies': [faults]},
  'size': {'soak': true},
  'starvation': {'soak': true, 'dependencies': [faults]},
}

foreach name, traits : promises
  program = executable(
    'promises-' + name,
    name + '.c',
    traits.get('sources', []),
    dependencies: [support, scenario] + traits.get('dependencies', [weft_dep]),
  )
  foreach profile, backend : promise_profiles
    simulated = profile.startswith('efa')
    test(
      ' '.join(['promises-' + name, profile, backend]),
      simulated ? weft_efasim : program,
      args: simulated ? ['--', program] : [],
      env: {'TEST_PROFILE': profile, 'WEFT_BACKEND': backend},
      suite: ['promises'] + (traits.get('soak', false) ? ['soak'] : []),
      timeout: 900,
    )
  endforeach
endforeach

test(
  'promises-bounds',
  executable('promises-bounds', 'bounds.c', dependencies: [support, faults]),
  suite: 'promises',
  timeout: 300,
)
unload_plug_in = shared_module(
  'unload-plug-in',
  'unload_plug_in.c',
  c_args: '-DENCRYPTION="@0@"'.format(openssl.found() ? 'required' : 'off'),
  dependencies: weft_dep,
)
test(
  'promises-unload',
  executable('promises-unload', 'unload.c', dependencies: [threads, dependency('dl')]),
  args: unload_plug_in,
  suite: 'promises',
  timeout: 300,
)
# Counting lines brings imports of its own.
if not get_option('b_coverage')
  test('promises-imports', find_program('imports.sh'), args: libweft.get_shared_lib(), suite: 'promises')
endif
