suites += {
  'core/frames': {'internal': true},
}
