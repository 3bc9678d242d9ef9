self_sources = files('self.c')
