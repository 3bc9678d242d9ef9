/*
 * The traffic that cost.sh counts instructions for. Only the counted_* functions count. Each poll
 * follows a pause in which the device finishes its work, so that no time goes on idle polling.
 */
#include "cost.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WARM_UP_MESSAGES 128
#define PAUSE_US 2000

static uint64_t sent[BURST_MAX], received[BURST_MAX];
static uint64_t serial, idle_polls;

#define COUNTED __attribute__((noinline, used))

COUNTED static void counted_receives(int burst)
{
	for (int i = 0; i < burst; i++)
		subject_receive(&received[i], (uint64_t)i);
}

COUNTED static int counted_sends(int first, int burst, bool inject)
{
	while (first < burst && subject_send(&sent[first], (uint64_t)first, inject))
		first++;
	return first;
}

COUNTED static int counted_poll(int side)
{
	return subject_poll(side);
}

COUNTED static void begin_counting(void)
{
	idle_polls = 0;
	__asm__ volatile("" ::: "memory");
}

static void run_burst(int burst, bool inject)
{
	int pending[2] = {inject ? 0 : burst, burst};

	for (int i = 0; i < burst; i++)
		sent[i] = ++serial;
	counted_receives(burst);
	/* The sender polls at least once, since the device reports on injects too. */
	for (int posted = 0, polls = 0; pending[0] || pending[1]; polls++) {
		posted = counted_sends(posted, burst, inject);
		usleep(PAUSE_US);
		for (int side = 0; side < 2; side++)
			pending[side] -= counted_poll(side);
		idle_polls += polls > 0;
	}
	if (memcmp(sent, received, (size_t)burst * sizeof(*sent)) != 0)
		die("a message arrived damaged");
}

int main(int argc, char **argv)
{
	long burst = argc == 4 ? strtol(argv[2], NULL, 10) : 0;

	if (argc == 2 && !strcmp(argv[1], "--version")) {
		puts(subject_version());
		return 0;
	}
	if (burst < 1 || burst > BURST_MAX)
		die("usage: %s send|inject BURST ROUNDS", argv[0]);
	bool inject = !strcmp(argv[1], "inject");

	subject_open();
	for (long i = 0; i < WARM_UP_MESSAGES; i += burst)
		run_burst((int)burst, inject);
	begin_counting();
	for (long rounds = strtol(argv[3], NULL, 10); rounds > 0; rounds--)
		run_burst((int)burst, inject);
	printf("%llu\n", (unsigned long long)idle_polls);
	subject_close();
	return 0;
}
