# A sanitizer's programs do not run under valgrind.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif
valgrind = find_program('valgrind', required: false)
if not have_valgrind or not valgrind.found()
  test('valgrind', skip, args: 'it needs valgrind and its headers', suite: 'valgrind')
  subdir_done()
endif

valgrind_args = [
  '--quiet',
  '--vgdb=no',
  '--error-exitcode=9',
  '--leak-check=full',
  executable('valgrind-clean', 'clean.c', dependencies: [support, weft_dep]),
]
valgrind_profiles = {'shm': default_backend, 'shm-iov': 'epoll', 'tcp': default_backend}
if openssl.found()
  valgrind_profiles += {'tcp-tls': 'epoll'}
endif
foreach profile, backend : valgrind_profiles
  test(
    ' '.join(['valgrind', profile, backend]),
    valgrind,
    args: valgrind_args,
    env: {'TEST_PROFILE': profile, 'WEFT_BACKEND': backend},
    suite: 'valgrind',
    timeout: 600,
  )
endforeach
if have_efa
  test(
    'valgrind efa-read',
    weft_efasim,
    # rdma-core keeps its list of devices by pointers into them, which count as possibly lost.
    args: ['--', valgrind.full_path(), '--errors-for-leak-kinds=definite', '--show-leak-kinds=definite'] + valgrind_args,
    env: {'TEST_PROFILE': 'efa-read'},
    suite: 'valgrind',
    timeout: 600,
  )
endif
