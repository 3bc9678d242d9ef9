harness = declare_dependency(
  link_with: static_library('harness', 'bench/team.c', 'bench/patterns.c'),
  include_directories: 'bench',
)
node_source = files('bench/node.c')

weft_command = executable(
  'weft',
  'main.c',
  'info.c',
  'bench.c',
  'bench/messages.c',
  'bench/report.c',
  node_source,
  dependencies: [weft_dep, harness],
  install: true,
  install_rpath: '$ORIGIN' / '..' / get_option('libdir'),
)

if get_option('compare')
  subdir('compare')
endif
