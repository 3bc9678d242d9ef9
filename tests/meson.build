cmocka = dependency('cmocka', required: get_option('tests'))
seccomp = dependency('libseccomp', required: get_option('tests'))
if not cmocka.found() or not seccomp.found()
  subdir_done()
endif

support = declare_dependency(
  link_whole: static_library(
    'support',
    'support/access.c',
    'support/hosts.c',
    'support/pages.c',
    'support/processes.c',
    'support/profile.c',
    'support/relay.c',
    'support/test.c',
    'support/traffic.c',
    '../tools/bench/path.c',
    dependencies: [cmocka, seccomp],
    include_directories: public_includes,
  ),
  include_directories: 'support',
  dependencies: [cmocka, seccomp, threads],
)
# For the few tests that put a transport of their own beneath the public API.
internals = declare_dependency(
  link_with: libweft.get_static_lib(),
  include_directories: [private_includes, public_includes],
)

backends = liburing.found() ? ['io_uring', 'epoll'] : ['epoll']
default_backend = backends[0]
# All of shm's profiles wait alike, so they share the back ends out.
conformance_profiles = {'shm': [default_backend], 'shm-iov': ['epoll'], 'shm-sar': ['epoll'], 'tcp': backends}
if openssl.found()
  conformance_profiles += {'tcp-tls': [default_backend]}
endif

suites = {}
subdir('conformance')
subdir('api')
subdir('core')
subdir('reactor')
subdir('shm')
subdir('tcp')

# tests/efa runs these again, on the software device.
conformance = []

foreach path, traits : suites
  name = path.replace('/', '-')
  folder = path.split('/')[0]
  program = executable(
    name,
    path + '.c',
    dependencies: [support, traits.get('internal', false) ? internals : weft_dep]
    + traits.get('dependencies', []),
    include_directories: traits.get('includes', []),
  )
  conformance += folder == 'conformance' ? [[name, program, traits]] : []
  profiles = folder == 'conformance' ? conformance_profiles : {'shm': backends}
  foreach profile, its_backends : profiles
    foreach backend : its_backends
      test(
        ' '.join([name, profile, backend]),
        program,
        env: {'TEST_PROFILE': profile, 'WEFT_BACKEND': backend},
        suite: [folder] + traits.get('tags', []),
        is_parallel: traits.get('parallel', true),
        # Those that run alone go first, so that they wait for no others to end.
        priority: traits.get('parallel', true) ? 0 : 1,
        timeout: 600,
      )
    endforeach
  endforeach
endforeach

listener = executable('listener', 'tools/listener.c', dependencies: weft_dep)
test('tools-command', find_program('tools/command.sh'), args: [weft_command, listener], suite: 'tools', timeout: 300)
test('tools-exports', find_program('tools/exports.sh'), args: [libweft.get_shared_lib(), weft_header], suite: 'tools')

ping = executable('tools-ping', 'tools/ping.c', dependencies: [support, weft_dep])
foreach profile : ['shm', 'tcp'] + (openssl.found() ? ['tcp-tls'] : [])
  test(
    'tools-ping ' + profile,
    ping,
    env: {'TEST_PROFILE': profile, 'TEST_WEFT': weft_command.full_path()},
    depends: weft_command,
    suite: 'tools',
    timeout: 300,
  )
endforeach

subdir('examples')
subdir('source')
subdir('efa/sim')
skip = find_program('support/skipped.sh')
subdir('cuda')
subdir('efa')
subdir('ofi')
subdir('mpi')
subdir('python')
subdir('stat')
subdir('simulation')
subdir('rubbish')
subdir('golden')
subdir('promises')
subdir('links')
subdir('valgrind')
