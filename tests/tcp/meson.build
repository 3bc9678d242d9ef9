suites += {
  'tcp/direct': {},
  'tcp/hosts': {},
  'tcp/listeners': {'includes': private_includes},
  'tcp/paths': {},
  'tcp/restarts': {},
  'tcp/servers': {},
  'tcp/stream': {},
}
