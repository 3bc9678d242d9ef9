python = import('python').find_installation('/usr/bin/python3')
python.extension_module(
  '_weft',
  files('buffer.c', 'endpoint.c', 'events.c', 'incoming.c', 'memory.c', 'message.c', 'module.c', 'op.c', 'peers.c', 'reactor.c', 'receive.c', 'rma.c', 'send.c', 'sleeper.c'),
  dependencies: [python.dependency(include_type: 'system'), cc.find_library('m')],
  link_with: weft_inside,
  include_directories: public_includes,
  c_args: lto,
  link_args: lto,
)
