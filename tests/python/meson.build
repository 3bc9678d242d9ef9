sanitizer = get_option('b_sanitize').split(',')[0]
# TSan ends a forked child that starts a thread, if the parent had one, and these tests fork.
if not have_python or sanitizer == 'thread'
  subdir_done()
endif

pytest = find_program('run.sh')
c_peer = executable('c_peer', 'c_peer.c', dependencies: weft_dep)
pytest_env = {'PYTHONPATH': python_folder, 'TEST_C_PEER': c_peer.full_path(), 'TEST_WEFT': weft_command.full_path()}
efasim = []
if have_efa and not is_disabler(weft_efasim)
  efasim = [weft_efasim, weft_efasim_library]
  pytest_env += {'TEST_EFASIM': weft_efasim.full_path()}
endif

if sanitizer == 'address'
  runtime = run_command(cc.cmd_array(), '-print-file-name=libasan.so', check: true)
  pytest_env += {'SANITIZER_RUNTIME': runtime.stdout().strip()}
endif

listing = run_command('find', meson.current_source_dir(), '-name', 'test_*.py', '-printf', '%f\n', check: true)
foreach file : listing.stdout().split()
  name = file.substring(5, -3)
  on_gpu = name == 'gpu'
  # Under a sanitizer, Dask would take long and reach no further C code.
  if (on_gpu and not cuda_found) or (name.startswith('dask') and sanitizer != 'none')
    continue
  endif
  test(
    'python-' + name,
    pytest,
    args: [python.full_path(), files(file)],
    env: pytest_env + (on_gpu ? on_standin : {}),
    suite: 'python',
    depends: [python_package, c_peer, weft_command, on_gpu ? standin : [], name == 'dask_cluster' ? efasim : []],
    timeout: 600,
  )
endforeach
