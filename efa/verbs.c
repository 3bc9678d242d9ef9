#include "efa/verbs.h"

#include <dlfcn.h>
#include <string.h>

#include "core/base/error.h"
#include "reactor/fork.h"

struct weft_verbs weft_verbs;

static int find_calls(void *libibverbs, void *libefa, struct weft_verbs *verbs)
{
#define ROW(name, version) {#name, version, offsetof(struct weft_verbs, name)},
	static const struct {
		const char *symbol, *version;
		size_t offset;
	} calls[] = {WEFT_VERBS_CALLS(ROW)};
#undef ROW

	for (size_t i = 0; i < WEFT_COUNT(calls); i++) {
		void *library = strncmp(calls[i].symbol, "ibv_", 4) ? libefa : libibverbs;
		void *address = dlvsym(library, calls[i].symbol, calls[i].version);

		if (!address)
			return weft_fail(-ENXIO, "%s", dlerror());
		memcpy((char *)verbs + calls[i].offset, &address, sizeof(address));
	}
	return 0;
}

/* They are never unloaded: libefa registers itself with libibverbs, and cannot take that back. */
static int load(struct weft_verbs *verbs)
{
	void *libibverbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
	void *libefa = libibverbs ? dlopen("libefa.so.1", RTLD_NOW | RTLD_LOCAL) : NULL;

	return libefa ? find_calls(libibverbs, libefa, verbs) : weft_fail(-ENXIO, "%s", dlerror());
}

/*
 * The fork lock must not be held over dlopen(). That takes the loader's lock, whose holder may be
 * calling weft; and a constructor may call pthread_atfork(), whose lock older glibc holds while
 * fork() waits for ours.
 */
int weft_verbs_load(void)
{
	static atomic_bool loaded;
	struct weft_verbs verbs;

	if (loaded)
		return 0;
	int err = load(&verbs);

	if (err)
		return err;
	weft_fork_lock();
	if (!loaded)
		weft_verbs = verbs;
	loaded = true;
	weft_fork_unlock();
	return 0;
}
