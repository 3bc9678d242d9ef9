suites += {
  'shm/handshake': {'includes': private_includes},
  'shm/ipc': {},
  'shm/mapped': {},
  'shm/single_copy': {},
  'shm/steady_state': {},
}
