if is_disabler(weft_efasim)
  subdir_done()
endif

efasim_test_needs = declare_dependency(
  include_directories: [weft_efasim_includes, include_directories('../../support')],
  dependencies: [efasim_verbs, dependency('libefa'), cmocka, seccomp, threads, weft_dep],
)
efasim_rig = declare_dependency(
  link_whole: static_library('rig', 'pair.c', 'rig.c', '../../support/test.c', dependencies: efasim_test_needs),
  dependencies: efasim_test_needs,
)

efasim_suites = {'faults': [], 'gpu': [], 'outages': [], 'rdma': [], 'rings': [], 'scale': [], 'sends': [], 'setup': [], 'timing': []}
efasim_fabric = dependency('libfabric', version: '>= 1.17', required: false)
if efasim_fabric.found()
  efasim_suites += {'libfabric': efasim_fabric}
endif

efasim_programs = {}
foreach name, needs : efasim_suites
  program = executable('efasim-' + name, name + '.c', dependencies: [efasim_rig, needs])
  efasim_programs += {name: program}
  test('efasim-' + name, weft_efasim, args: ['--devices', name == 'scale' ? '32' : '2', '--', program], suite: 'efasim', timeout: 300)
endforeach

# It runs where the stand-in CUDA driver is built.
efasim_peer_memory = executable('efasim-peer_memory', 'peer_memory.c', dependencies: efasim_rig)

foreach name : ['independent', 'launcher', 'layouts']
  test('efasim-' + name, find_program(name + '.sh'), args: [weft_efasim, efasim_programs['sends']], suite: 'efasim', timeout: 300)
endforeach
