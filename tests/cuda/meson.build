absent = executable('cuda-absent', 'absent.c', dependencies: [support, weft_dep])
test('cuda-absent', absent, suite: 'cuda')
if not cuda_found
  subdir_done()
endif

subdir('driver')
on_standin = {'LD_LIBRARY_PATH': standin_folder}
test('cuda-absent no-device', absent, env: on_standin, depends: standin, suite: 'cuda')
if not is_disabler(weft_efasim)
  test('efasim-peer_memory', weft_efasim, args: ['--', efasim_peer_memory], env: on_standin, depends: standin, suite: 'efasim')
endif

gpu_support = static_library(
  'gpu-support',
  'gpu.c',
  'load.c',
  dependencies: [support.partial_dependency(includes: true), cmocka, cuda],
  include_directories: public_includes,
)

gpudirect = executable(
  'cuda-gpudirect',
  'gpudirect.c',
  link_with: gpu_support,
  dependencies: [support, internals, cuda],
)
test('cuda-gpudirect', gpudirect, env: on_standin, depends: standin, suite: 'cuda')

# To keep the run short, each profile takes one back end. real.sh runs the same on a real driver.
gpu_profiles = {'shm': default_backend, 'shm-sar': 'epoll', 'tcp': 'epoll'}
if have_efa
  gpu_profiles += {'efa-send': 'epoll', 'efa-read': default_backend}
endif
gpu_suites = {
  'bandwidth': {'only': ['shm', 'tcp']},
  'caches': {'only': ['shm', 'shm-sar']},
  'ending': {'staged': true},
  'errors': {'staged': true},
  'extents': {'only': ['shm', 'tcp', 'efa-read']},
  'guest': {},
  'identity': {'only': ['shm']},
  'imports': {'only': ['shm', 'shm-sar']},
  'messages': {},
  'mix': {'tags': ['threaded']},
  'no_memory': {'only': ['shm', 'tcp']},
  'rma': {},
  'staging': {'staged': true},
  'standin': {'only': ['shm']},
  'waking': {'tags': ['threaded']},
}

foreach name, traits : gpu_suites
  program = executable(
    'cuda-' + name,
    name + '.c',
    link_with: gpu_support,
    dependencies: [support, weft_dep, cuda],
  )
  foreach profile, backend : gpu_profiles
    if profile not in traits.get('only', [profile])
      continue
    endif
    on_efa = profile.startswith('efa')
    lacks = traits.get('staged', false) ? ['--without', 'dmabuf,peer-memory'] : []
    test(
      ' '.join(['cuda-' + name, profile, backend]),
      on_efa ? weft_efasim : program,
      args: on_efa ? lacks + ['--', program] : [],
      env: on_standin + {'TEST_PROFILE': profile, 'WEFT_BACKEND': backend, 'TEST_BRIEFLY': '1'},
      depends: standin,
      suite: ['cuda'] + traits.get('tags', []),
      timeout: 600,
    )
  endforeach
endforeach
