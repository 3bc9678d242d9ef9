# The two programs that cost.sh counts the instructions of.
executable('cost-weft', 'cost.c', 'cost_weft.c', node_source, dependencies: [harness, weft_dep])

cost_fabric = dependency('libfabric', required: false, include_type: 'system')
if cost_fabric.found()
  executable('cost-libfabric', 'cost.c', 'cost_libfabric.c', dependencies: [harness, cost_fabric])
endif

# For rails.sh.
efa_failover = executable(
  'failover',
  'failover.c',
  '../bench/report.c',
  node_source,
  dependencies: [bulk, harness, weft_dep],
)
