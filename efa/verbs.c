#include "efa/verbs.h"

#include <dlfcn.h>
#include <string.h>

#include "core/base/error.h"
#include "reactor/fork.h"

struct weft_verbs weft_verbs;

static int find_calls(void *libibverbs, void *libefa)
{
#define ROW(name, version) {#name, version, &weft_verbs.name},
	static const struct {
		const char *symbol, *version;
		void *field;
	} calls[] = {WEFT_VERBS_CALLS(ROW)};
#undef ROW

	for (size_t i = 0; i < WEFT_COUNT(calls); i++) {
		void *library = strncmp(calls[i].symbol, "ibv_", 4) ? libefa : libibverbs;
		void *address = dlvsym(library, calls[i].symbol, calls[i].version);

		if (!address)
			return weft_fail(-ENXIO, "%s", dlerror());
		memcpy(calls[i].field, &address, sizeof(address));
	}
	return 0;
}

/* They are never unloaded: libefa registers itself with libibverbs, and cannot take that back. */
static int load(void)
{
	void *libibverbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
	void *libefa = libibverbs ? dlopen("libefa.so.1", RTLD_NOW | RTLD_LOCAL) : NULL;

	return libefa ? find_calls(libibverbs, libefa) : weft_fail(-ENXIO, "%s", dlerror());
}

int weft_verbs_load(void)
{
	static bool loaded;

	weft_fork_lock();
	int err = loaded ? 0 : load();

	loaded = !err;
	weft_fork_unlock();
	return err;
}
