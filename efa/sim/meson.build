# The software EFA device shares no code with the library that it tests.
weft_efasim = disabler()
weft_efasim_library = disabler()
weft_efasim_includes = include_directories('.')

efasim_feature = get_option('efa').require(
  cc.sizeof('void *') == 8,
  error_message: 'weft-efasim needs a 64-bit machine',
)
efasim_verbs = dependency('libibverbs', required: efasim_feature)
if not efasim_verbs.found()
  subdir_done()
endif

efasim_shared = files('instance.c', 'protocol.c', 'settings.c')
efasim_folder = get_option('libdir') / 'weft'

# Never sanitized: it is loaded into every program of a job, whatever that was built with.
weft_efasim_library = shared_library(
  'weft-efasim',
  efasim_shared,
  'preload/control.c',
  'preload/hooks.c',
  'preload/node.c',
  'preload/pin.c',
  'preload/register.c',
  dependencies: threads,
  c_args: '-fno-sanitize=all',
  link_args: '-fno-sanitize=all',
  override_options: ['b_lto=false'],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: efasim_folder,
)

weft_efasim = executable(
  'weft-efasim',
  efasim_shared,
  'job.c',
  'main.c',
  'membership.c',
  'device/command.c',
  'device/context.c',
  'device/counts.c',
  'device/cq.c',
  'device/dma.c',
  'device/memory.c',
  'device/object.c',
  'device/outage.c',
  'device/qp.c',
  'device/query.c',
  'device/queue.c',
  'device/route.c',
  'device/schedule.c',
  'device/server.c',
  'device/sysfs.c',
  'device/timing.c',
  'device/transfer.c',
  c_args: [
    '-DLIBRARY_NAME="libweft-efasim.so"',
    '-DLIBRARY_FOLDER="@0@"'.format('..' / efasim_folder),
  ],
  dependencies: efasim_verbs.partial_dependency(compile_args: true, includes: true),
  link_depends: weft_efasim_library,
  install: true,
)

install_headers('weft_efasim.h')
