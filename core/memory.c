#include "core/memory.h"

#include "core/settings.h"

void weft_memory_caches_init(struct weft_memory_caches *caches,
			     const struct weft_settings *settings)
{
	weft_cache_init(&caches->handles, settings->ipc_cache_entries, settings->ipc_cache_bytes,
			NULL);
	weft_cache_init(&caches->mappings, settings->ipc_cache_entries, settings->ipc_cache_bytes,
			NULL);
}

void weft_memory_caches_fini(struct weft_memory_caches *caches)
{
	weft_cache_fini(&caches->handles);
	weft_cache_fini(&caches->mappings);
}
