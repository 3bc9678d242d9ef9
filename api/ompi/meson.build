ompi_components = []
feature = get_option('ompi').require(open_mpi.found(), error_message: 'pkg-config finds no ompi-c')
if not feature.allowed()
  subdir_done()
endif

# Open MPI's own headers include those of what it was built with.
ompi_headers = [open_mpi]
foreach name : ['hwloc', 'libevent_core', 'pmix']
  ompi_headers += dependency(name, required: false, include_type: 'system').partial_dependency(
    compile_args: true,
    includes: true,
  )
endforeach
feature = feature.require(
  cc.has_header('ompi/mca/pml/pml.h', dependencies: ompi_headers),
  error_message: 'Open MPI was installed without its component headers (--with-devel-headers)',
)
ompi_version = open_mpi.version()
feature = feature.require(
  ompi_version.startswith('4.1.') or ompi_version.startswith('5.0.'),
  error_message: 'the components are for Open MPI 4.1 and 5.0, and this is ' + ompi_version,
)
if not feature.allowed()
  subdir_done()
endif
configured = {'prefix': '#include <opal_config.h>', 'dependencies': ompi_headers}
feature = feature.require(
  cc.get_define('MCA_threads_base_include_HEADER', kwargs: configured).contains('pthreads') or
  ompi_version.startswith('4.'),
  error_message: 'Open MPI was built for threads other than those of POSIX',
)
# The others get the provider, to which Open MPI passes copies of their GPU buffers.
feature = feature.require(
  (cc.get_define('OPAL_CUDA_SUPPORT', kwargs: configured) != '1' or ompi_version.startswith('5.')) and
  cc.get_define('OPAL_ROCM_SUPPORT', kwargs: configured) != '1',
  error_message: 'the components take GPU memory only from an Open MPI 5.0 for CUDA',
)
if not feature.allowed()
  subdir_done()
endif

# Its inline free lists swap 16 bytes at once.
ompi_args = cc.get_supported_arguments('-mcx16')
# `weft run` looks for this name beside the library.
ompi_folder = 'weft-openmpi-' + ompi_version
ompi_library = shared_module(
  'mca_pml_weft',
  'access.c',
  'accumulate.c',
  'active.c',
  'control.c',
  'dynamic.c',
  'endpoint.c',
  'flush.c',
  'gpu.c',
  'losses.c',
  'mpool.c',
  'packer.c',
  'passive.c',
  'peers.c',
  'pml.c',
  'probe.c',
  'receive.c',
  'request.c',
  'send.c',
  'version.c',
  'wait.c',
  'window.c',
  name_prefix: '',
  # Lazy binding, so that another Open MPI gets as far as the check of its version.
  c_args: [weft_c_args, lto, '-fplt', ompi_args],
  include_directories: public_includes,
  link_with: weft_inside,
  dependencies: [ompi_headers, threads],
  gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', lto],
  link_depends: 'exports.map',
  install: true,
  install_dir: get_option('libdir') / ompi_folder,
)

ompi_components = [ompi_library]
plug_in_folders += {ompi_folder: 'ompi'}
# The loader sees that these are the same file, and maps it once.
foreach name : ['mca_osc_weft.so', 'mca_mpool_weft.so']
  ompi_components += custom_target(
    name,
    output: name,
    command: ['ln', '-sf', 'mca_pml_weft.so', '@OUTPUT@'],
    depends: ompi_library,
    build_by_default: true,
  )
  install_symlink(
    name,
    pointing_to: 'mca_pml_weft.so',
    install_dir: get_option('libdir') / ompi_folder,
  )
endforeach
