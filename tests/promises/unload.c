/* A host that is not linked with weft loads a plug-in that is, uses it and unloads it, in a loop.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The C library and OpenSSL fill caches of their own in the first rounds. */
#define WARM_UP 10
#define ROUNDS 30
#define HEAP_SLACK 8192

#define require(condition) ((condition) ? (void)0 : fail(#condition))

static _Noreturn void fail(const char *what)
{
	fprintf(stderr, "not so: %s\n", what);
	exit(1);
}

static int entries_in(const char *path)
{
	DIR *folder = opendir(path);
	int count = 0;

	require(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

/* The library, its memfds and its rings all have names. */
static bool has_mapping_of_weft(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;

	require(maps);
	for (char line[4096]; fgets(line, sizeof(line), maps);)
		found |= strstr(line, "/libweft.") || strstr(line, "memfd:weft") ||
			 strstr(line, "[io_uring]");
	fclose(maps);
	return found;
}

static pthread_key_t lowest_free_key(void)
{
	pthread_key_t key;

	require(!pthread_key_create(&key, NULL) && !pthread_key_delete(key));
	return key;
}

/* Under a sanitizer this is 0, and the leak sanitizer judges. */
static long heap_in_use(void)
{
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
	struct mallinfo heap = mallinfo();

	return (long)heap.uordblks + heap.hblkhd;
}

/* The thread ends after the library has gone. */
static void *load_use_and_unload(void *path)
{
	void *plug_in = dlopen(path, RTLD_NOW | RTLD_LOCAL);

	if (!plug_in)
		fail(dlerror());
	void (*use_weft)(void) = (void (*)(void))dlsym(plug_in, "use_weft");

	require(use_weft);
	use_weft();
	require(has_mapping_of_weft());
	require(!dlclose(plug_in));
	return NULL;
}

static void play_round(char *path)
{
	pthread_t thread;
	int status;

	require(!pthread_create(&thread, NULL, load_use_and_unload, path) &&
		!pthread_join(thread, NULL));
	require(!has_mapping_of_weft());
	/* A fork handler that was left would crash. */
	pid_t child = fork();

	if (!child)
		_exit(0);
	require(waitpid(child, &status, 0) == child && !status);
}

/* A thread that has been joined is listed for a moment longer. */
static void await_threads(int count)
{
	while (entries_in("/proc/self/task") > count)
		usleep(1000);
}

int main(int argc, char **argv)
{
	int descriptors = entries_in("/proc/self/fd");

	require(argc == 2);
	for (int i = 0; i < WARM_UP; i++)
		play_round(argv[1]);
	int threads = entries_in("/proc/self/task");
	pthread_key_t key = lowest_free_key();
	long heap = heap_in_use();

	for (int i = 0; i < ROUNDS; i++)
		play_round(argv[1]);
	printf("the heap grew by %ld bytes in %d rounds\n", heap_in_use() - heap, ROUNDS);
	require(heap_in_use() - heap < HEAP_SLACK);
	require(entries_in("/proc/self/fd") == descriptors);
	require(lowest_free_key() == key);
	await_threads(threads);
	return 0;
}
