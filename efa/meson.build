efa_sources = files('absent.c')
efa_dependencies = []
