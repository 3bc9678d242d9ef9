examples = []
foreach name : ['hello', 'progress_thread', 'epoll_loop']
  examples += executable(name, name + '.c', dependencies: weft_dep)
endforeach
if libev.found()
  examples += executable('ev_server', 'ev_server.c', dependencies: weft_ev_dep)
  examples += executable('ev_client', 'ev_client.c', dependencies: weft_dep)
endif
