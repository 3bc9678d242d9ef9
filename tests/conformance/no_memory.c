/* A receiver with no memory for its buffers loses nothing. */
#include <dlfcn.h>

#include "ranks.h"

#ifdef SANITIZED

TEST(messages_wait_until_there_is_memory_again)
{
	print_message("skipped: the sanitizer has the allocator\n");
	skip();
}

#else

#define MESSAGES 300

static volatile unsigned fail_every, calls, failures;

/* This stands in front of the C library's, for the library under test too. */
void *malloc(size_t size)
{
	static void *(*real)(size_t size);

	if (!real)
		*(void **)&real = dlsym(RTLD_NEXT, "malloc");
	if (!fail_every || ++calls % fail_every)
		return real(size);
	failures++;
	return NULL;
}

static size_t size_of(uint64_t tag)
{
	return tag * 7919 % 70000;
}

RANKS_TEST(messages_wait_until_there_is_memory_again, .ranks = 3)
{
	if (!strcmp(profile()->name, "tcp-tls"))
		skip_ranks("OpenSSL allocates for each record, and ends the session if it cannot");
	me->id ? send_pattern(me, me->other, 0, MESSAGES) : await_unexpected(me, 2);
	fail_every = !me->id;
	barrier(me);
	if (me->id) {
		static struct op ops[MESSAGES];
		void *buffers[MESSAGES];

		for (uint64_t tag = 0; tag < MESSAGES; tag++) {
			buffers[tag] = patterned(size_of(tag), tag);
			post_send(me, &ops[tag], (struct weft_msg){.peer = me->other, .tag = tag},
				  buffers[tag], size_of(tag));
		}
		for (uint64_t tag = 0; tag < MESSAGES; tag++) {
			check_ok(await(me, &ops[tag]));
			free(buffers[tag]);
		}
		return;
	}
	/* First with no memory at all, and then with every other allocation failing. */
	while (failures < 100)
		pump(me, 0);
	fail_every = 2;
	/* Not all: a large message that cannot be buffered stays with its sender, and waits.
	 */
	while (stats_of(me).unexpected_messages < MESSAGES / 2)
		pump(me, 0);
	fail_every = 0;
	for (uint64_t i = 0; i < 2 * MESSAGES; i++)
		receive_pattern(me, me->peers[1 + i % 2], size_of(i / 2), i / 2);
}

RANKS_TEST(a_probe_with_no_memory_fails_and_its_message_waits)
{
	static const size_t sizes[] = {5000, 60000, MIB};
	int failed = 0;

	if (!strcmp(profile()->name, "tcp-tls"))
		skip_ranks("OpenSSL allocates for each record, and ends the session if it cannot");
	shake_hands(me);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct op probe = {0};
		struct weft_msg msg = {.peer = me->other, .tag = i, .context = &probe};
		weft_claim claim = 0;

		check(!me->id || !weft_probe(me->endpoint, &msg, &claim));
		barrier_without_progress(me);
		fail_every = me->id;
		if (!me->id) {
			send_pattern(me, me->other, sizes[i], i);
			continue;
		}
		/* It goes on waiting if the link itself is short, and weft may have a spare place.
		 */
		for (failures = 0; !probe.finished && failures < 100;)
			pump(me, 0);
		fail_every = 0;
		if (await(me, &probe)) {
			check(probe.done.status == -ENOMEM && !claim);
			receive_pattern(me, me->other, sizes[i], i);
			failed++;
		} else {
			check_equal(probe.done.length, sizes[i]);
			check_ok(weft_discard(me->endpoint, claim));
		}
	}
	check(!me->id || failed);
}

#endif
