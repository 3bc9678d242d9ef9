suites += {
  'reactor/backends': {},
  'reactor/ports': {},
  'reactor/time_namespaces': {},
  'reactor/turns': {},
  'reactor/dispatch': {'internal': true},
}
suites += liburing.found() ? {'reactor/refused_uring': {}} : {'reactor/no_uring': {}}
