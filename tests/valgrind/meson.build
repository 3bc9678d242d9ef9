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
patient = {'WEFT_CONNECT_TIMEOUT': '2m'}
valgrind_profiles = {'shm': default_backend, 'shm-iov': 'epoll', 'tcp': default_backend}
foreach profile, backend : valgrind_profiles
  test(
    ' '.join(['valgrind', profile, backend]),
    valgrind,
    args: valgrind_args,
    env: patient + {'TEST_PROFILE': profile, 'WEFT_BACKEND': backend},
    suite: 'valgrind',
    timeout: 600,
  )
endforeach
if openssl.found()
  # One test, since OpenSSL is slow under valgrind.
  test(
    'valgrind tcp-tls',
    valgrind,
    args: valgrind_args + 'what_rma_moves_is_initialised',
    env: patient + {'TEST_PROFILE': 'tcp-tls'},
    suite: 'valgrind',
    timeout: 600,
  )
endif
if have_efa
  test(
    'valgrind efa-read',
    weft_efasim,
    # rdma-core keeps its list of devices by pointers into them, which count as possibly lost.
    args: ['--', valgrind.full_path(), '--errors-for-leak-kinds=definite', '--show-leak-kinds=definite'] + valgrind_args,
    env: patient + {'TEST_PROFILE': 'efa-read'},
    suite: 'valgrind',
    timeout: 600,
  )
endif
