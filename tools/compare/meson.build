executable('compare', 'compare.c', 'rounds.c', 'sweep.c', dependencies: [harness, cc.find_library('m')])
forked = files('contender.c', 'forked.c')
executable('contender-floor', forked, 'floor.c', 'socket.c', dependencies: harness)
if openssl.found()
  executable('contender-openssl', forked, 'openssl.c', 'socket.c', dependencies: [harness, openssl])
endif
executable('contender-weft', forked, 'weft.c', node_source, dependencies: [harness, weft_dep])
executable('contender-python', forked, 'python.c', dependencies: harness)
import('fs').copyfile('round_trips.py')
import('fs').copyfile('dask_transfer.py')

foreach name : ['ucx', 'libfabric']
  peer = dependency(name, required: false, include_type: 'system')
  if peer.found()
    executable('contender-' + name, forked, name + '.c', dependencies: [harness, peer])
  endif
endforeach

if open_mpi.found()
  executable('mpi-rank', 'contender.c', 'mpi.c', dependencies: [harness, open_mpi])
  executable('mpi-start-up', 'mpi_start_up.c', dependencies: [harness, open_mpi])
  import('fs').copyfile('mpi.sh', 'contender-mpi')
endif
