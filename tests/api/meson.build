suites += {
  'api/addresses': {'tags': ['threaded']},
  'api/arguments': {},
  'api/memory': {'tags': ['threaded']},
  'api/self': {},
  'api/settings': {},
}
if libev.found()
  suites += {'api/ev': {'dependencies': [weft_ev_dep]}}
endif
