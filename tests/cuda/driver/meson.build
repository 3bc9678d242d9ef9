# Alone in its folder, which tests put on LD_LIBRARY_PATH. Nothing links to it.
standin = shared_library(
  'cuda',
  'context.c',
  'device.c',
  'memory.c',
  'stream.c',
  'vmm.c',
  dependencies: [cuda, threads],
  gnu_symbol_visibility: 'hidden',
  soversion: '1',
)
standin_folder = meson.current_build_dir()
