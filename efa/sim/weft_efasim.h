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
	WEFT_EFASIM_COUNT,
	WEFT_EFASIM_FAIL_DEVICE,
	WEFT_EFASIM_BREAK_DEVICE,
	WEFT_EFASIM_RESTORE_DEVICE
};

typedef long long weft_efasim_entry(enum weft_efasim_action action, int host, const char *name);
typedef int weft_efasim_device_entry(enum weft_efasim_action action, int host, int device);

static inline void *weft_efasim_find(const char *name)
{
	void *program = dlopen(NULL, RTLD_LAZY);
	void *symbol = dlsym(program, name);

	dlclose(program);
	return symbol;
}

static inline long long weft_efasim_act(enum weft_efasim_action action, int host, const char *name)
{
	void *symbol = weft_efasim_find("weft_efasim_control");
	weft_efasim_entry *entry;

	memcpy(&entry, &symbol, sizeof(symbol));
	return symbol ? entry(action, host, name) : -ENOSYS;
}

static inline int weft_efasim_act_on_device(enum weft_efasim_action action, int host, int device)
{
	void *symbol = weft_efasim_find("weft_efasim_control_device");
	weft_efasim_device_entry *entry;

	memcpy(&entry, &symbol, sizeof(symbol));
	return symbol ? entry(action, host, device) : -ENOSYS;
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

/** Nothing passes between this device and any other. Some requests in flight still arrive. */
static inline int weft_efasim_fail_device(int host, int device)
{
	return weft_efasim_act_on_device(WEFT_EFASIM_FAIL_DEVICE, host, device);
}

/** The device's QPs go to the error state, and none can be started until it is restored. */
static inline int weft_efasim_break_device(int host, int device)
{
	return weft_efasim_act_on_device(WEFT_EFASIM_BREAK_DEVICE, host, device);
}

static inline int weft_efasim_restore_device(int host, int device)
{
	return weft_efasim_act_on_device(WEFT_EFASIM_RESTORE_DEVICE, host, device);
}

/** Apply the fault variables, as they are now, to what this process posts from here on. */
static inline int weft_efasim_reload(void)
{
	return (int)weft_efasim_act(WEFT_EFASIM_RELOAD, 0, NULL);
}

/**
 * One of the whole network's counts, such as "reads", or one device's, such as "reads:HOST:DEVICE".
 * Gives -ENOENT if there is none of that name.
 */
static inline long long weft_efasim_count(const char *name)
{
	return weft_efasim_act(WEFT_EFASIM_COUNT, 0, name);
}

#endif
