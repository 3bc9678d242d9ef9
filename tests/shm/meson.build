suites += {
  'shm/descriptors': {},
  'shm/handshake': {'includes': private_includes},
  'shm/ipc': {},
  'shm/mapped': {},
  'shm/ordinary_memory': {},
  'shm/pool': {},
  'shm/push': {},
  'shm/reconnect': {},
  'shm/refusals': {},
  'shm/single_copy': {},
  'shm/steady_state': {},
  'shm/unpinnable': {},
}
