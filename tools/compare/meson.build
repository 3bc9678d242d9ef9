executable('compare', 'compare.c', dependencies: [harness, cc.find_library('m')])
executable('contender-floor', 'contender.c', 'floor.c', dependencies: harness)
executable('contender-weft', 'contender.c', 'weft.c', node_source, dependencies: [harness, weft_dep])

foreach name : ['ucx', 'libfabric']
  peer = dependency(name, required: false, include_type: 'system')
  if peer.found()
    executable('contender-' + name, 'contender.c', name + '.c', dependencies: [harness, peer])
  endif
endforeach
