api_sources = files(
  'call.c',
  'complete.c',
  'dump.c',
  'endpoint.c',
  'fast.c',
  'fragment.c',
  'handoff.c',
  'hook.c',
  'lock.c',
  'memory.c',
  'post.c',
  'query.c',
  'reactor.c',
  'rma.c',
  'rma_fast.c',
  'table.c',
)

weft_header = files('weft.h', 'weft_memory.h')
export_map = files('weft.map')
export_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'weft.map']
pkgconfig = import('pkgconfig')

weft_c_args = [
  '-DWEFT_VERSION="@0@"'.format(meson.project_version()),
  # Wide loads of fields that were just stored one by one stall the fast paths.
  cc.get_supported_arguments('-fno-tree-slp-vectorize', '-fno-plt'),
]
# The libfabric provider builds its own copy from these.
weft_recipe = {
  'sources': [
    core_sources,
    reactor_sources,
    mem_sources,
    self_sources,
    shm_sources,
    tcp_sources,
    efa_sources,
    api_sources,
  ],
  'include_directories': [private_includes, public_includes],
  'dependencies': [liburing, threads, cuda, efa_dependencies],
  'gnu_symbol_visibility': 'hidden',
}

libweft = both_libraries(
  'weft',
  kwargs: weft_recipe,
  c_args: weft_c_args,
  link_args: export_args,
  link_depends: export_map,
  version: meson.project_version(),
  install: true,
)
weft_dep = declare_dependency(
  link_with: libweft.get_shared_lib(),
  include_directories: public_includes,
)
weft_static_dep = declare_dependency(
  link_with: libweft.get_static_lib(),
  include_directories: public_includes,
)
meson.override_dependency('weft', weft_dep, static: false)
meson.override_dependency('weft', weft_static_dep, static: true)
install_headers(weft_header, '../core/public/weft_types.h')
pkgconfig.generate(libweft, description: 'Messages between processes')

if libev.found()
  libweft_ev = both_libraries(
    'weft-ev',
    'ev/ev.c',
    dependencies: [weft_dep, libev],
    gnu_symbol_visibility: 'hidden',
    link_args: export_args,
    link_depends: export_map,
    version: meson.project_version(),
    install: true,
  )
  weft_ev_dep = declare_dependency(
    link_with: libweft_ev.get_shared_lib(),
    include_directories: 'ev',
    dependencies: [weft_dep, libev],
  )
  meson.override_dependency('weft-ev', weft_ev_dep, static: false)
  meson.override_dependency(
    'weft-ev',
    declare_dependency(
      # Not the archive above, which would bring the shared libweft along.
      link_with: static_library(
        'weft-ev-inside',
        objects: libweft_ev.extract_all_objects(recursive: true),
        build_by_default: false,
      ),
      include_directories: 'ev',
      dependencies: [weft_static_dep, libev],
    ),
    static: true,
  )
  install_headers('ev/weft_ev.h')
  pkgconfig.generate(
    libweft_ev,
    description: 'Runs a weft reactor inside a libev loop',
    requires: ['weft'],
    libraries: [libev],
  )
endif
