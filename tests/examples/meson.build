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

many_clients_test = executable('examples-many_clients', 'many_clients.c', dependencies: [support, weft_dep])
foreach transport : ['shm,tcp', 'tcp']
  test(
    'examples-many_clients ' + transport,
    many_clients_test,
    env: {'WEFT_TRANSPORTS': transport, 'WEFT_TCP_INTERFACES': 'lo', 'MANY_CLIENTS': many_clients.full_path()},
    depends: many_clients,
    suite: ['examples', 'threaded'],
    timeout: 300,
  )
endforeach
