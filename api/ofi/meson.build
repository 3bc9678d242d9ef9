libfabric = dependency(
  'libfabric',
  version: '>= 1.17',
  required: get_option('ofi'),
  include_type: 'system',
)
if not libfabric.found()
  subdir_done()
endif

ofi_provider = shared_library(
  'weft-fi',
  'atomic.c',
  'av.c',
  'bind.c',
  'complete.c',
  'counter.c',
  'cq.c',
  'domain.c',
  'endpoint.c',
  'eq.c',
  'fast.c',
  'hmem.c',
  'info.c',
  'lock.c',
  'messages.c',
  'name.c',
  'options.c',
  'provider.c',
  'region.c',
  'rma.c',
  'wait.c',
  cuda_found ? 'cuda.c' : 'no_cuda.c',
  c_args: [
    weft_c_args,
    lto,
  ],
  include_directories: public_includes,
  link_with: weft_inside,
  dependencies: [libfabric, threads, cuda],
  gnu_symbol_visibility: 'hidden',
  # A progress thread may outlive libfabric's dlclose() at exit.
  link_args: [
    '-Wl,-z,nodelete',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    lto,
  ],
  link_depends: 'exports.map',
  install: true,
  install_dir: get_option('libdir') / 'libfabric',
)
ofi_provider_folder = meson.current_build_dir()
plug_in_folders += {'libfabric': 'ofi'}
