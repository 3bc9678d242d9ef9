#include "load.h"

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

#define QUOTE(name) #name

struct driver driver;

const char *load_driver(void)
{
#define ROW(name) {QUOTE(name), &driver.name},
	static const struct {
		const char *symbol;
		void *field;
	} calls[] = {DRIVER_CALLS(ROW)};
	const char *name = NULL;

	driver.library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
	if (!driver.library)
		return dlerror();
	for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); i++) {
		void *call = dlsym(driver.library, calls[i].symbol);

		if (!call)
			return dlerror();
		memcpy(calls[i].field, &call, sizeof(call));
	}
	CUresult result = driver.cuInit(0);

	if (!result)
		return NULL;
	driver.cuGetErrorName(result, &name);
	return name ? name : "cuInit failed";
}
