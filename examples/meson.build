examples_folder = meson.current_build_dir()
examples = []
foreach name : ['copy_receive', 'copy_send', 'epoll_loop', 'hello', 'kv_cache', 'progress_thread']
  examples += executable(name, name + '.c', dependencies: weft_dep)
endforeach
many_clients = executable('many_clients', 'many_clients.c', dependencies: [weft_dep, threads])
if libev.found()
  examples += executable('ev_server', 'ev_server.c', dependencies: weft_ev_dep)
  examples += executable('ev_client', 'ev_client.c', dependencies: weft_dep)
endif
if open_mpi.found()
  mpi_example = executable('mpi_ring', 'mpi_ring.c', dependencies: [weft_dep, open_mpi])
endif
