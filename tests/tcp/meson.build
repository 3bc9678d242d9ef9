suites += {
  'tcp/direct': {},
  'tcp/early': {},
  'tcp/hosts': {},
  'tcp/interfaces': {'internal': true},
  'tcp/listeners': {'includes': private_includes},
  'tcp/missing_calls': {},
  'tcp/names': {},
  'tcp/paths': {},
  'tcp/proxies': {},
  'tcp/restarts': {},
  'tcp/ring': {'tags': ['threaded']},
  'tcp/servers': {},
  'tcp/stream': {},
  'tcp/stripes': {},
}
if openssl.found()
  suites += {'tcp/records': {}}
  suites += {'tcp/encryption': {'includes': private_includes, 'dependencies': [openssl]}}
else
  suites += {'tcp/no_tls': {}}
endif
