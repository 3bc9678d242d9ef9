if not libfabric.found()
  subdir_done()
endif

node = declare_dependency(
  link_with: static_library(
    'ofi-node',
    'node.c',
    include_directories: '../support',
    dependencies: [cmocka, weft_dep, libfabric],
  ),
  dependencies: [support, weft_dep, libfabric],
)

# Profile, back end and threading. A domain with a lock is always on epoll.
variants = [
  ['shm', default_backend, 'domain'],
  ['tcp', default_backend, 'domain'],
  ['shm', 'epoll', 'safe'],
  ['tcp', 'epoll', 'auto'],
]
if have_efa
  variants += [['efa-read', default_backend, 'domain']]
endif
foreach name : ['addresses', 'info', 'memory', 'messages', 'queues', 'waiting']
  program = executable('ofi-' + name, name + '.c', dependencies: node)
  foreach variant : variants
    simulated = variant[0].startswith('efa')
    test(
      ' '.join(['ofi-' + name] + variant),
      simulated ? weft_efasim : program,
      args: simulated ? ['--', program] : [],
      env: {
        'FI_PROVIDER_PATH': ofi_provider_folder,
        'FI_PROVIDER': 'weft',
        'TEST_PROFILE': variant[0],
        'WEFT_BACKEND': variant[1],
        'TEST_THREADING': variant[2],
        # libfabric's own EFA provider opens the device too, and never frees it.
        'LSAN_OPTIONS': simulated ? 'detect_leaks=0' : '',
      },
      depends: ofi_provider,
      suite: ['ofi'] + (name == 'waiting' and not simulated ? ['threaded'] : []),
      timeout: 600,
    )
  endforeach
endforeach

if cuda_found
  hmem = executable('ofi-hmem', 'hmem.c', link_with: gpu_support, dependencies: [node, cuda])
  foreach variant : variants
    simulated = variant[0].startswith('efa')
    test(
      ' '.join(['ofi-hmem'] + variant),
      simulated ? weft_efasim : hmem,
      args: simulated ? ['--', hmem] : [],
      env: on_standin + {
        'FI_PROVIDER_PATH': ofi_provider_folder,
        'FI_PROVIDER': 'weft',
        'TEST_PROFILE': variant[0],
        'WEFT_BACKEND': variant[1],
        'TEST_THREADING': variant[2],
        'LSAN_OPTIONS': simulated ? 'detect_leaks=0' : '',
      },
      depends: [ofi_provider, standin],
      suite: ['ofi', 'cuda'],
      timeout: 600,
    )
  endforeach
endif

no_memory = executable('ofi-no_memory', 'no_memory.c', dependencies: node)
foreach threading : ['domain', 'safe']
  test(
    'ofi-no_memory ' + threading,
    no_memory,
    env: {'FI_PROVIDER_PATH': ofi_provider_folder, 'FI_PROVIDER': 'weft', 'TEST_THREADING': threading},
    depends: ofi_provider,
    suite: 'ofi',
    timeout: 600,
  )
endforeach

# The rest load the provider into programs that are not ours.
if get_option('b_sanitize') != 'none'
  test('ofi-clients', skip, args: 'fi_pingpong and Open MPI have no sanitizer', suite: 'ofi')
  subdir_done()
endif

if find_program('fi_pingpong', required: false).found()
  test(
    'ofi-utilities',
    find_program('utilities.sh'),
    args: meson.project_build_root(),
    depends: [ofi_provider, plug_in_links, weft_command],
    suite: 'ofi',
    timeout: 300,
  )
else
  test('ofi-utilities', skip, args: 'fi_pingpong is not installed', suite: 'ofi')
endif
