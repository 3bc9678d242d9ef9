if not have_efa
  subdir_done()
endif

# To keep the run short, each profile takes one back end. .ci/efa adds those that need a newer
# rdma-core than Debian's to differ from these.
efa_profiles = {'efa-send': 'epoll', 'efa-read': default_backend}
# Under a sanitizer, what follows would take long and reach no further code.
is_sanitized = get_option('b_sanitize') != 'none'
if not is_sanitized
  efa_profiles += {'efa-full-to-send': default_backend}
endif

foreach profile, backend : efa_profiles
  foreach entry : conformance
    if entry[0] == 'conformance-huge' and (is_sanitized or profile == 'efa-full-to-send')
      continue
    endif
    test(
      ' '.join([entry[0], profile, backend]),
      weft_efasim,
      args: ['--', entry[1]],
      env: {'TEST_PROFILE': profile, 'WEFT_BACKEND': backend},
      suite: ['efa', profile] + (profile == 'efa-read' ? entry[2].get('tags', []) : []),
      is_parallel: entry[2].get('parallel', true),
      priority: entry[2].get('parallel', true) ? 0 : 1,
      timeout: 600,
    )
  endforeach
endforeach

efa_suites = {
  'all_to_all': {},
  'devices': {'launcher': ['--devices', '3', '--cpus', '4000:0-3999:4001']},
  'failover': {'launcher': ['--devices', '4']},
  'failures': {},
  'hostile': {'internal': true},
  'loading': {'dependencies': dependency('dl')},
  'memory': {},
  'not_ready': {},
  'order': {},
  'rdma_core': {'internal': true},
  'rails': {'launcher': ['--devices', '4']},
  'regions': {},
  'registering': {},
  'senders': {},
  'weather': {'launcher': ['--devices', '4']},
}
foreach name, traits : efa_suites
  program = executable(
    'efa-' + name,
    name + '.c',
    dependencies: [support, traits.get('internal', false) ? [internals, libibverbs] : weft_dep, traits.get('dependencies', [])],
    include_directories: weft_efasim_includes,
  )
  test(
    'efa-' + name,
    weft_efasim,
    args: traits.get('launcher', []) + ['--', program],
    env: {'TEST_PROFILE': 'efa-full'},
    suite: ['efa', 'efa-own'],
    timeout: 600,
  )
endforeach

efa_choice = executable(
  'efa-choice',
  'choice.c',
  cuda_found ? '../cuda/load.c' : [],
  c_args: cuda_found ? '-DHAVE_CUDA' : [],
  dependencies: [support, internals, libibverbs, cuda_found ? cuda : []],
  include_directories: weft_efasim_includes,
)
foreach layout : ['p4d', 'p5', 'p5en', 'p6']
  test(
    'efa-choice ' + layout,
    weft_efasim,
    args: ['--layout', layout, '--', efa_choice],
    env: {'TEST_PROFILE': 'efa-full', 'TEST_LAYOUT': layout} + (cuda_found ? on_standin : {}),
    depends: cuda_found ? standin : [],
    suite: ['efa', 'efa-choice'],
    timeout: 300,
  )
endforeach
if cuda_found
  test(
    'efa-gpudirect',
    weft_efasim,
    args: [
      '--devices',
      '2',
      '--',
      executable(
        'efa-gpudirect',
        'gpudirect.c',
        link_with: gpu_support,
        dependencies: [support, weft_dep, cuda],
        include_directories: weft_efasim_includes,
      ),
    ],
    env: on_standin + {'TEST_PROFILE': 'efa-full'},
    depends: standin,
    suite: ['efa', 'efa-own'],
    timeout: 600,
  )
endif

test(
  'tools-ping efa',
  weft_efasim,
  args: ['--', ping],
  env: {'TEST_PROFILE': 'efa-read', 'TEST_WEFT': weft_command.full_path()},
  depends: weft_command,
  suite: ['efa', 'efa-own'],
  timeout: 300,
)
test('efa-no_device', executable('efa-no_device', 'no_device.c', dependencies: [support, weft_dep]), suite: 'efa')
test(
  'efa-no_rdma_core',
  find_program('no_rdma_core.sh'),
  args: [weft_efasim, weft_command, libweft.get_shared_lib()],
  suite: 'efa',
)
test(
  'efa-two_hosts',
  find_program('two_hosts.sh'),
  args: [weft_efasim, weft_command] + (cuda_found ? [standin_folder] : []),
  depends: cuda_found ? standin : [],
  suite: ['efa', 'efa-own'],
  # Both sides poll without a pause. Beside other tests, each packet would wait for a time slice.
  is_parallel: false,
  priority: 1,
  timeout: 900,
)
