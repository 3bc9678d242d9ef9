#include "test.h"

#include <dirent.h>
#include <fnmatch.h>
#include <poll.h>
#include <pthread.h>
#include <seccomp.h>
#include <stdio.h>

#define TESTS_MAX 128
#define BLANK 0xee
#define EXIT_SKIP 77

static struct CMUnitTest tests[TESTS_MAX];
static size_t test_count;
static bool is_child;
static pthread_t main_thread;

void test_register(const char *name, CMUnitTestFunction run)
{
	if (test_count == TESTS_MAX)
		abort();
	tests[test_count++] = (struct CMUnitTest){.name = name, .test_func = run};
}

void test_become_child(void)
{
	is_child = true;
}

void test_fail(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fprintf(stderr, "%s:%d: ", file, line);
	vfprintf(stderr, format, arguments);
	fprintf(stderr, " [TEST_SEED=%llu]\n", (unsigned long long)test_seed());
	va_end(arguments);
	/* A fuzzer keeps the input that aborts. */
	if (!main_thread)
		abort();
	if (!is_child && pthread_equal(pthread_self(), main_thread))
		_fail(file, line);
	_exit(1);
}

void check_text_at(const char *text, const char *wanted, bool whole, const char *file, int line)
{
	if (!text || (whole ? strcmp(text, wanted) != 0 : !strstr(text, wanted)))
		test_fail(file, line, "\"%s\" %s \"%s\"", text ? text : "NULL",
			  whole ? "is not" : "does not mention", wanted);
}

uint64_t test_seed(void)
{
	const char *seed = getenv("TEST_SEED");

	return seed ? strtoull(seed, NULL, 0) : 1;
}

static uint64_t scramble(uint64_t value)
{
	value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
	return value ^ value >> 29;
}

uint64_t test_scale(uint64_t quick, uint64_t full)
{
	return getenv("TEST_SOAK") ? full : quick;
}

uint64_t random_below(uint64_t *state, uint64_t limit)
{
	*state += 0xd1b54a32d192ed03;
	return scramble(scramble(*state)) % limit;
}

static uint64_t word_at(uint64_t seed, size_t offset)
{
	return scramble((seed + 1) << 36 ^ offset);
}

void fill_pattern(void *buffer, size_t size, uint64_t seed)
{
	size_t whole = size & ~(size_t)7;
	uint64_t word;

	for (size_t offset = 0; offset < whole; offset += 8) {
		word = word_at(seed, offset);
		memcpy((char *)buffer + offset, &word, 8);
	}
	word = word_at(seed, whole);
	memcpy((char *)buffer + whole, &word, size - whole);
}

bool has_pattern(const void *buffer, size_t size, uint64_t seed)
{
	size_t whole = size & ~(size_t)7;
	uint64_t word;

	for (size_t offset = 0; offset < whole; offset += 8) {
		memcpy(&word, (const char *)buffer + offset, 8);
		if (word != word_at(seed, offset))
			return false;
	}
	word = word_at(seed, whole);
	return size == whole || !memcmp((const char *)buffer + whole, &word, size - whole);
}

void *blank(size_t size)
{
	void *buffer = malloc(size + 1);

	check(buffer);
	return memset(buffer, BLANK, size + 1);
}

bool is_blank(const void *buffer, size_t size)
{
	const unsigned char *bytes = buffer;

	return !size || (bytes[0] == BLANK && !memcmp(bytes, bytes + 1, size - 1));
}

void *patterned(size_t size, uint64_t seed)
{
	void *buffer = blank(size);

	fill_pattern(buffer, size, seed);
	return buffer;
}

void seal_address(struct weft_address *address)
{
	unsigned crc = 0xffff;

	for (size_t i = 0; i < WEFT_ADDRESS_SIZE - 2; i++) {
		crc ^= (unsigned)address->bytes[i] << 8;
		for (int bit = 0; bit < 8; bit++)
			crc = crc & 0x8000 ? crc << 1 ^ 0x1021 : crc << 1;
	}
	address->bytes[WEFT_ADDRESS_SIZE - 2] = (uint8_t)crc;
	address->bytes[WEFT_ADDRESS_SIZE - 1] = (uint8_t)(crc >> 8);
}

int open_descriptors(void)
{
	return entries_in("/proc/self/fd");
}

int entries_in(const char *path)
{
	DIR *folder = opendir(path);
	int count = 0;

	check(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

bool is_readable(int fd, int timeout_ms)
{
	struct pollfd watched = {.fd = fd, .events = POLLIN};

	return poll(&watched, 1, timeout_ms) == 1;
}

void refuse_system_call(int system_call, int code)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	check(filter);
	check_ok(seccomp_rule_add(filter, SCMP_ACT_ERRNO((unsigned)code), system_call, 0));
	check_ok(seccomp_load(filter));
	seccomp_release(filter);
}

static void keep_matching_tests(const char *filter)
{
	size_t kept = 0;

	for (size_t i = 0; i < test_count; i++)
		if (!fnmatch(filter, tests[i].name, 0))
			tests[kept++] = tests[i];
	test_count = kept;
}

/* Weak, because a fuzzer brings its own. */
__attribute__((weak)) int main(int argc, char **argv)
{
	const char *filter = argc > 1 ? argv[1] : "*";
	struct weft_reactor *reactor;

	keep_matching_tests(filter);
	if (!test_count) {
		fprintf(stderr, "%s has no test that matches \"%s\"\n", argv[0], filter);
		return 1;
	}
	main_thread = pthread_self();
	/* Only tests that have made their own network override this. */
	setenv("WEFT_TCP_INTERFACES", "lo", 1);
	setvbuf(stdout, NULL, _IOLBF, 0);
	/* Such as when WEFT_BACKEND demands io_uring, and the host forbids it. */
	if (weft_reactor_open(NULL, &reactor)) {
		printf("skipped: %s\n", weft_last_error());
		return strstr(weft_last_error(), "io_uring is refused") ? EXIT_SKIP : 1;
	}
	weft_reactor_close(reactor);
	return _cmocka_run_group_tests(program_invocation_short_name, tests, test_count, NULL,
				       NULL) != 0;
}
