libfabric = dependency(
  'libfabric',
  version: '>= 1.17',
  required: get_option('ofi'),
  include_type: 'system',
)
if not libfabric.found()
  subdir_done()
endif

version_parts = meson.project_version().split('.')
# With weft inside it, the provider is one file. With gcc's link-time optimisation, weft's fast
# paths are inlined into its calls as well.
optimised = get_option('optimization') in ['2', '3'] and get_option('b_sanitize') == 'none'
lto = cc.get_id() == 'gcc' and optimised ? ['-flto=auto'] : []
weft_inside = libweft.get_static_lib()
if lto.length() > 0
  weft_inside = static_library('weft-lto', kwargs: weft_recipe, c_args: weft_c_args + lto)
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
  'info.c',
  'messages.c',
  'name.c',
  'options.c',
  'provider.c',
  'region.c',
  'rma.c',
  'wait.c',
  'yield.c',
  c_args: [
    '-DWEFT_VERSION_MAJOR=' + version_parts[0],
    '-DWEFT_VERSION_MINOR=' + version_parts[1],
    weft_c_args,
    lto,
  ],
  include_directories: public_includes,
  link_with: weft_inside,
  dependencies: [libfabric, threads],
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
