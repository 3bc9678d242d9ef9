suites += {
  'reactor/backends': {},
  'reactor/turns': {},
  'reactor/dispatch': {'internal': true},
}
