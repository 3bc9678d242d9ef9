api_sources = files(
  'batch.c',
  'call.c',
  'complete.c',
  'dump.c',
  'endpoint.c',
  'fast.c',
  'fragment.c',
  'handoff.c',
  'hook.c',
  'listener.c',
  'lock.c',
  'memory.c',
  'peer.c',
  'post.c',
  'query.c',
  'reactor.c',
  'rma.c',
  'rma_fast.c',
  'stat_answer.c',
  'stat_socket.c',
  'table.c',
  'yield.c',
)

weft_header = files('weft.h', 'weft_memory.h', 'weft_server.h')
export_map = files('weft.map')
export_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'weft.map']
pkgconfig = import('pkgconfig')

have_valgrind = cc.has_header('valgrind/memcheck.h', required: get_option('valgrind'))

weft_c_args = [
  have_valgrind ? '-DHAVE_VALGRIND' : [],
  '-DWEFT_VERSION="@0@"'.format(meson.project_version()),
  # Wide loads of fields that were just stored one by one stall the fast paths.
  cc.get_supported_arguments('-fno-tree-slp-vectorize', '-fno-plt'),
]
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
  'dependencies': [liburing, openssl, threads, cuda],
  'gnu_symbol_visibility': 'hidden',
}

# For plug-ins, which are one file with weft inside. With gcc's link-time optimisation, weft's fast
# paths are inlined into their calls as well.
optimised = get_option('optimization') in ['2', '3'] and get_option('b_sanitize') == 'none'
lto = cc.get_id() == 'gcc' and optimised ? ['-flto=auto'] : []
has_own_archive = lto.length() > 0 or get_option('wheel')
if has_own_archive
  weft_inside = static_library(
    'weft-inside',
    kwargs: weft_recipe,
    c_args: weft_c_args + lto,
    build_by_default: false,
  )
endif
if get_option('wheel')
  subdir('python')
  subdir_done()
endif

libweft = both_libraries(
  'weft',
  kwargs: weft_recipe,
  c_args: weft_c_args,
  link_args: export_args,
  link_depends: export_map,
  version: meson.project_version(),
  install: true,
)
if not has_own_archive
  weft_inside = libweft.get_static_lib()
endif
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

# Flags, and not packages: pkg-config fails if a package that weft.pc names is missing, even one
# that only a static link would need.
static_link_args = []
foreach library : [[liburing, ['-luring']], [openssl, ['-lssl', '-lcrypto']]]
  if library[0].found()
    folder = library[0].get_variable(pkgconfig: 'libdir', default_value: '')
    static_link_args += (folder == '' ? [] : ['-L' + folder]) + library[1]
  endif
endforeach
static_link_args += ['-ldl', '-pthread']
pkgconfig.generate(
  name: 'weft',
  description: 'Messages between processes',
  libraries: ['-L${libdir}', '-lweft'],
  libraries_private: static_link_args,
)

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
    name: 'weft-ev',
    description: 'Runs a weft reactor inside a libev loop',
    requires: ['weft'],
    libraries: ['-L${libdir}', '-lweft-ev', libev],
  )
endif

if meson.is_subproject()
  subdir_done()
endif

subdir('cmake')

open_mpi = dependency('ompi-c', required: false, include_type: 'system')
plug_in_folders = {}
subdir('ofi')
subdir('ompi')
subdir('python')
# `weft run` finds them beside the library, by the names that they are installed under.
plug_in_links = []
foreach installed, built : plug_in_folders
  plug_in_links += custom_target(
    output: installed,
    command: ['ln', '-sfn', built, '@OUTPUT@'],
    build_by_default: true,
  )
endforeach
