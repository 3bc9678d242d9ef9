mpirun = find_program('mpirun.openmpi', 'mpirun', required: false)
if get_option('b_sanitize') != 'none'
  test('mpi', skip, args: 'fi_pingpong and Open MPI have no sanitizer', suite: 'mpi')
  subdir_done()
elif not open_mpi.found() or not mpirun.found()
  test('mpi', skip, args: 'Open MPI is not installed', suite: 'mpi')
  subdir_done()
endif

mpi_check = executable(
  'mpi-check',
  'check/accumulates.c',
  'check/datatypes.c',
  'check/death.c',
  'check/epochs.c',
  'check/gpu.c',
  'check/groups.c',
  'check/main.c',
  'check/messages.c',
  'check/modes.c',
  'check/windows.c',
  dependencies: [open_mpi, threads],
)
mpi_hang = executable('mpi-hang', 'hang.c', dependencies: open_mpi)
job = [meson.project_build_root(), mpirun.full_path()]
plug_ins = [weft_command, plug_in_links, ompi_components, libfabric.found() ? ofi_provider : []]
paths = (ompi_components.length() > 0 ? ['components'] : []) + (libfabric.found() ? ['mtl', 'btl'] : [])
foreach path : paths
  test('mpi-stat ' + path, find_program('stat.sh'), args: [job, mpi_hang, path], depends: plug_ins, suite: 'mpi', timeout: 300)
  foreach transport : ['shm', 'tcp']
    test(
      ' '.join(['mpi-check', path, transport]),
      find_program('open_mpi.sh'),
      args: [job, mpi_check, path, transport],
      depends: plug_ins,
      suite: 'mpi',
      timeout: 600,
    )
  endforeach
endforeach
if cuda_found
  subdir('gpu')
  foreach transport : accelerator.length() > 0 ? ['shm', 'tcp'] : []
    test(
      'mpi-gpu ' + transport,
      find_program('gpu.sh'),
      args: [job, mpi_check, transport],
      depends: [plug_ins, standin, accelerator],
      suite: 'mpi',
      timeout: 600,
    )
  endforeach
endif
if paths.length() == 3
  other_version = shared_module('other_version', 'other_version.c', dependencies: open_mpi)
  test(
    'mpi-run',
    find_program('run.sh'),
    args: [job, mpi_check, other_version],
    depends: plug_ins,
    suite: 'mpi',
    timeout: 300,
  )
endif
test('mpi-example', find_program('example.sh'), args: [job, mpi_example], suite: 'mpi', timeout: 300)
