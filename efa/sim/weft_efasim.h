/*
 * Steers the software EFA device from a program that runs under weft-efasim. It needs no library.
 * Each call returns a negative errno on failure: -ENOSYS outside the launcher.
 */
#ifndef WEFT_EFASIM_H
#define WEFT_EFASIM_H

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

enum weft_efasim_action {
	WEFT_EFASIM_CUT,
	WEFT_EFASIM_RESTORE,
	WEFT_EFASIM_RELOAD,
	WEFT_EFASIM_COUNT
};

typedef long long weft_efasim_entry(enum weft_efasim_action action, int host, const char *name);

static inline long long weft_efasim_act(enum weft_efasim_action action, int host, const char *name)
{
	void *program = dlopen(NULL, RTLD_LAZY);
	void *symbol = dlsym(program, "weft_efasim_control");
	weft_efasim_entry *entry;

	dlclose(program);
	memcpy(&entry, &symbol, sizeof(symbol));
	return symbol ? entry(action, host, name) : -ENOSYS;
}

/** From now on nothing passes between @p host and any other. */
static inline int weft_efasim_cut(int host)
{
	return (int)weft_efasim_act(WEFT_EFASIM_CUT, host, NULL);
}

static inline int weft_efasim_restore(int host)
{
	return (int)weft_efasim_act(WEFT_EFASIM_RESTORE, host, NULL);
}

/** Apply the fault variables, as they are now, to what this process posts from here on. */
static inline int weft_efasim_reload(void)
{
	return (int)weft_efasim_act(WEFT_EFASIM_RELOAD, 0, NULL);
}

/** One of the whole network's counts, such as "reads"; -ENOENT if there is none of that name. */
static inline long long weft_efasim_count(const char *name)
{
	return weft_efasim_act(WEFT_EFASIM_COUNT, 0, name);
}

#endif
