harness = declare_dependency(
  link_with: static_library('harness', 'bench/team.c', 'bench/patterns.c', 'bench/pool.c'),
  include_directories: 'bench',
)
node_source = files('bench/node.c', 'bench/node_pages.c')
bulk = declare_dependency(
  sources: files('efa/bulk.c', 'efa/gpu.c'),
  include_directories: weft_efasim_includes,
  dependencies: dependency('dl'),
)

weft_command = executable(
  'weft',
  'main.c',
  'info.c',
  'checks.c',
  'bench.c',
  'json.c',
  'ping.c',
  'run/launcher.c',
  'run/run.c',
  'stat/answer.c',
  'stat/ask.c',
  'stat/json.c',
  'stat/process.c',
  'stat/rates.c',
  'stat/stat.c',
  'stat/text.c',
  'times.c',
  'bench/access.c',
  'bench/clients.c',
  'bench/connections.c',
  'bench/crowd.c',
  'bench/cycles.c',
  'bench/endings.c',
  'bench/idle.c',
  'bench/matching.c',
  'bench/messages.c',
  'bench/pages.c',
  'bench/path.c',
  'bench/paths.c',
  'bench/pauses.c',
  'bench/remote.c',
  'bench/report.c',
  'bench/scale.c',
  'bench/scatter.c',
  'bench/turns.c',
  'bench/waiting.c',
  'bench/wake.c',
  'efa/check.c',
  'efa/rails.c',
  node_source,
  libev.found() ? 'bench/libev.c' : [],
  c_args: libev.found() ? '-DHAVE_LIBEV' : [],
  dependencies: [libev.found() ? weft_ev_dep : weft_dep, bulk, harness, threads],
  install: true,
  install_rpath: '$ORIGIN' / '..' / get_option('libdir'),
)

if have_efa
  subdir('efa')
endif
if get_option('compare')
  subdir('compare')
endif
