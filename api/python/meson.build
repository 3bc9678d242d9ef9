python_feature = get_option('python').disable_auto_if(meson.is_cross_build())
# The interpreter that runs Meson, unless a native file names another, as pip's does.
python = import('python').find_installation(required: python_feature, pure: false)
have_python = python.found()
if have_python
  python_headers = python.dependency(
    version: '>= 3.10',
    required: python_feature,
    include_type: 'system',
  )
  have_python = python_headers.found()
endif
# Debian's interpreter names its headers even if they are not installed.
if have_python
  have_python = cc.has_header('Python.h', dependencies: python_headers, required: python_feature)
endif
if not have_python
  subdir_done()
endif

python_files = files(
  'weft/__init__.py',
  'weft/_arrays.py',
  'weft/_blocking.py',
  'weft/_channels.py',
  'weft/_driver.py',
  'weft/_endpoint.py',
  'weft/_exit.py',
  'weft/_message.py',
  'weft/_settings.py',
  'weft/_weft.pyi',
  'weft/asyncio.py',
  'weft/dask.py',
  'weft/py.typed',
)
python_extension = python.extension_module(
  '_weft',
  'buffer.c',
  'endpoint.c',
  'events.c',
  'incoming.c',
  'memory.c',
  'message.c',
  'module.c',
  'op.c',
  'peers.c',
  'reactor.c',
  'receive.c',
  'rma.c',
  'send.c',
  'sleeper.c',
  c_args: [weft_c_args, lto],
  include_directories: public_includes,
  link_with: weft_inside,
  dependencies: [python_headers, threads, cc.find_library('m')],
  gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', lto],
  link_depends: 'exports.map',
  # pip installs the package, and `meson install` does not.
  install: get_option('wheel'),
  subdir: 'weft',
)
if get_option('wheel')
  python.install_sources(python_files, subdir: 'weft')
  subdir_done()
endif

# With this folder on PYTHONPATH, the package works as if it were installed.
python_folder = meson.current_build_dir()
python_package = custom_target(
  'python-package',
  input: ['../../pyproject.toml', python_extension, python_files],
  output: 'weft',
  command: [find_program('in_tree.sh'), '@OUTPUT@', meson.project_version(), '@INPUT@'],
  build_by_default: true,
)
