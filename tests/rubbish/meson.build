# fence.c has the other end of each of these.
fenced = []
foreach name : [
  'connect',
  'getaddrinfo',
  'process_vm_readv',
  'process_vm_writev',
  'malloc',
  'calloc',
  'realloc',
  'reallocarray',
  'aligned_alloc',
]
  fenced += '-Wl,--wrap=' + name
endforeach

rubbish_args = have_efa ? ['-DHAVE_EFA'] : []
rubbish_args += openssl.found() ? ['-DHAVE_TLS'] : []
impostors = declare_dependency(
  link_whole: static_library(
    'impostors',
    'fence.c',
    'messages.c',
    'parsers.c',
    'script.c',
    'shm.c',
    'shm_seeds.c',
    'tcp.c',
    'victim.c',
    have_efa ? ['efa.c', 'efa_device.c'] : [],
    c_args: rubbish_args,
    dependencies: support.partial_dependency(compile_args: true, includes: true),
    include_directories: [private_includes, public_includes],
  ),
  compile_args: rubbish_args,
  link_args: fenced,
  dependencies: [support, internals],
)

rubbish_scripts = executable('rubbish-scripts', dependencies: impostors)
foreach backend : backends
  test('rubbish-scripts ' + backend, rubbish_scripts, env: {'WEFT_BACKEND': backend}, suite: 'rubbish', timeout: 300)
endforeach

scribbler = executable('rubbish-scribbler', 'scribbler.c', dependencies: [support, internals])
foreach profile, backend : {'shm': default_backend, 'shm-sar': 'epoll'}
  test(
    ' '.join(['rubbish-scribbler', profile, backend]),
    scribbler,
    env: {'TEST_PROFILE': profile, 'WEFT_BACKEND': backend},
    suite: ['rubbish', 'soak'],
    timeout: 900,
  )
endforeach

test(
  'rubbish-text',
  executable('rubbish-text', 'text.c', '../../tools/bench/report.c', dependencies: [support, internals]),
  suite: 'rubbish',
)

# .ci/fuzz builds and runs it.
if cc.get_id() == 'clang'
  executable('rubbish-fuzz', 'fuzz.c', link_args: '-fsanitize=fuzzer', dependencies: impostors, build_by_default: false)
endif
