/* Reading sysfs. */
#ifndef WEFT_EFA_SYSFS_H
#define WEFT_EFA_SYSFS_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline const char *weft_sysfs_root(void)
{
	const char *root = secure_getenv("SYSFS_PATH"); /* rdma-core's own variable. */

	return root ? root : "/sys";
}

/* The first line of the file @name in @folder, or as much of it as fits. */
static inline bool weft_sysfs_read(const char *folder, const char *name, char *text, int size)
{
	char path[PATH_MAX];
	bool fits = snprintf(path, sizeof(path), "%s/%s", folder, name) < (int)sizeof(path);
	FILE *file = fits ? fopen(path, "re") : NULL;
	bool found = file && fgets(text, size, file);

	if (file)
		fclose(file);
	return found;
}

#endif
