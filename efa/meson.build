efa_sources = []
efa_dependencies = []
