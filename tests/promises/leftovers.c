#include "leftovers.h"

#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

int heap_descriptor(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int found = -1;

	check(folder);
	for (struct dirent *entry; found < 0 && (entry = readdir(folder));) {
		char target[64] = "";

		if (readlinkat(dirfd(folder), entry->d_name, target, sizeof(target) - 1) > 0 &&
		    strstr(target, "memfd:weft-heap"))
			found = (int)strtol(entry->d_name, NULL, 10);
	}
	closedir(folder);
	return found;
}

struct holdings holdings(void)
{
	struct holdings now = {.descriptors = open_descriptors() - (heap_descriptor() >= 0)};
	FILE *maps = fopen("/proc/self/maps", "re");
	char rights[8];

	check(maps);
	while (fscanf(maps, "%*s %4s%*[^\n]", rights) == 1)
		now.shared_mappings += rights[3] == 's';
	fclose(maps);
	return now;
}

bool same_holdings(struct holdings before)
{
	struct holdings now = holdings();

	return !memcmp(&now, &before, sizeof(now));
}

void check_holdings(struct holdings before)
{
	check_equal(holdings().descriptors, before.descriptors);
	check_equal(holdings().shared_mappings, before.shared_mappings);
}

bool enter_private_files(void)
{
	if (unshare(CLONE_NEWNS) || mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) ||
	    mount("none", "/dev/shm", "tmpfs", 0, "size=1m")) {
		printf("skipped: the part about files needs a mount namespace: %s\n",
		       strerror(errno));
		return false;
	}
	check_ok(chdir("/dev/shm") || setenv("TMPDIR", "/dev/shm", 1) ||
		 setenv("HOME", "/dev/shm", 1));
	return true;
}

void check_no_files(void)
{
	check_equal(entries_in("/dev/shm"), 2);
}
