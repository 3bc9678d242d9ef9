# tests/ofi runs mpi_ring.
test('examples-small', find_program('small.sh'), args: examples_folder, depends: examples, suite: 'examples', timeout: 120)
foreach name : libev.found() ? ['copy', 'kv_cache', 'service'] : ['copy', 'kv_cache']
  foreach transport : ['shm,tcp', 'tcp']
    test(
      'examples-@0@ @1@'.format(name, transport),
      find_program(name + '.sh'),
      args: examples_folder,
      env: {'WEFT_TRANSPORTS': transport},
      depends: examples,
      suite: 'examples',
      timeout: 300,
    )
  endforeach
endforeach
