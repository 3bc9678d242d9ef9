project(
  'weft',
  'c',
  version: '0.2.0',
  license: 'BSD-2-Clause',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'optimization=2', 'debug=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wformat-security',
    '-Wmissing-prototypes',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wno-missing-field-initializers',
    '-Wno-format-truncation',
  ),
  language: 'c',
)

threads = dependency('threads')
# Before glibc 2.34 these are libraries of their own. The linker drops those that go unused.
add_project_dependencies(threads, dependency('dl'), cc.find_library('rt'), language: 'c')
liburing = dependency('liburing', version: '>= 2.3', required: get_option('io_uring'))
libev = cc.find_library('ev', has_headers: ['ev.h'], required: get_option('libev'))

public_includes = include_directories('api', 'core/public')
private_includes = include_directories('.')

subdir('core')
subdir('reactor')
subdir('mem')
subdir('self')
subdir('shm')
subdir('tcp')
subdir('efa')
subdir('api')

# Another project wants the libraries alone, and pip the Python package.
if meson.is_subproject() or get_option('wheel')
  subdir_done()
endif

subdir('efa/sim')
subdir('tools')
subdir('examples')
subdir('man')
subdir('tests')

manual_folder = get_option('datadir') / 'doc' / 'weft'
install_data('README.md', 'LICENSE', install_dir: manual_folder)
install_subdir('docs', install_dir: manual_folder)
install_subdir('examples', install_dir: manual_folder, exclude_files: 'meson.build')
