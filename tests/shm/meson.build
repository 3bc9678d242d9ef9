suites += {
  'shm/containers': {},
  # The kernel counts descriptors in flight by user, and an ordinary user's tests all have the same.
  'shm/descriptors': {'parallel': false},
  'shm/failed_calls': {'includes': private_includes},
  'shm/handshake': {'includes': private_includes},
  'shm/ipc': {},
  'shm/mapped': {},
  'shm/ordinary_memory': {},
  'shm/polling': {'includes': private_includes},
  'shm/pool': {},
  'shm/push': {},
  'shm/reasons': {},
  'shm/reconnect': {},
  'shm/refusals': {},
  'shm/single_copy': {},
  'shm/steady_state': {},
  'shm/unpinnable': {},
  'shm/yama': {'tags': ['yama']},
}
test('shm-yama_info', find_program('yama_info.sh'), args: weft_command, suite: ['shm', 'yama'])
