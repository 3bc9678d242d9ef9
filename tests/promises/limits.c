/* A length or count past a stated limit is refused at once, and costs nothing. */
#include "access.h"
#include "faults.h"

#define KEY 7

static char bytes[WEFT_INJECT_MAX];

#define check_free_refusal(call, code)                                                             \
	do {                                                                                       \
		faults = (struct faults){FAULT_ALLOCATION};                                        \
		check_equal(call, code);                                                           \
		check_equal(faults.calls, 0);                                                      \
		check(strpbrk(weft_last_error(), "0123456789"));                                   \
	} while (0)

static void try_lengths(struct rank *me, size_t length)
{
	struct weft_endpoint *endpoint = me->endpoint;
	struct iovec halves[] = {{bytes, length / 2}, {bytes, length - length / 2}};
	struct weft_msg msg = {halves, 2, me->other};
	struct weft_rma rma = {halves, 2, me->other, KEY};

	check_free_refusal(weft_send(endpoint, me->other, bytes, length, 0, NULL), -EMSGSIZE);
	check_free_refusal(weft_send_wait(endpoint, me->other, bytes, length, 0, -1), -EMSGSIZE);
	check_free_refusal(weft_sendmsg(endpoint, &msg), -EMSGSIZE);
	check_free_refusal(weft_write(endpoint, me->other, bytes, length, KEY, 0, NULL), -EMSGSIZE);
	check_free_refusal(weft_read(endpoint, me->other, bytes, length, KEY, 0, NULL), -EMSGSIZE);
	check_free_refusal(weft_writemsg(endpoint, &rma), -EMSGSIZE);
	check_free_refusal(weft_readmsg(endpoint, &rma), -EMSGSIZE);
	check_free_refusal(weft_mem_alloc(length, &(void *){NULL}), -ENOMEM);
}

static void try_small_limits(struct rank *me, size_t excess)
{
	struct weft_endpoint *endpoint = me->endpoint;
	struct iovec active = {bytes, WEFT_ACTIVE_MAX + excess};
	struct weft_msg msg = {&active, 1, me->other, .flags = WEFT_ACTIVE};
	size_t inject = WEFT_INJECT_MAX + excess;
	struct weft_fragment *fragment;

	check_free_refusal(weft_inject(endpoint, me->other, bytes, inject, 0), -EMSGSIZE);
	check_free_refusal(weft_inject_write(endpoint, me->other, bytes, inject, KEY, 0),
			   -EMSGSIZE);
	check_free_refusal(weft_sendmsg(endpoint, &msg), -EMSGSIZE);
	check_free_refusal(weft_fragment_take(endpoint, WEFT_ACTIVE_MAX, excess, &fragment),
			   -EMSGSIZE);
	active.iov_len = 0;
	msg.tag = WEFT_ACTIVE_IDS - 1 + excess;
	check_free_refusal(weft_sendmsg(endpoint, &msg), -EINVAL);
}

static void try_counts(struct rank *me)
{
	struct iovec many[WEFT_IOV_MAX + 1] = {0}, wrapping[] = {{bytes, SIZE_MAX}, {bytes, 9}};
	struct weft_msg msg = {many, COUNT(many), me->other};
	struct weft_rma rma = {many, COUNT(many), me->other, KEY};
	struct weft_atomic atomic = {bytes, .type = WEFT_UINT64, .key = KEY, .peer = me->other};
	/* The byte count of the last overflows 64 bits, to 8. */
	size_t elements[] = {WEFT_MESSAGE_MAX / 8 + 1, SIZE_MAX, SIZE_MAX / 8 + 2};

	check_free_refusal(weft_sendmsg(me->endpoint, &msg), -EINVAL);
	check_free_refusal(weft_recvmsg(me->endpoint, &msg), -EINVAL);
	check_free_refusal(weft_writemsg(me->endpoint, &rma), -EINVAL);
	check_free_refusal(weft_readmsg(me->endpoint, &rma), -EINVAL);
	msg = (struct weft_msg){wrapping, COUNT(wrapping), me->other};
	rma = (struct weft_rma){wrapping, COUNT(wrapping), me->other, KEY};
	check_free_refusal(weft_sendmsg(me->endpoint, &msg), -EMSGSIZE);
	check_free_refusal(weft_writemsg(me->endpoint, &rma), -EMSGSIZE);
	for (size_t i = 0; i < COUNT(elements); i++) {
		atomic.count = elements[i];
		check_free_refusal(weft_atomicmsg(me->endpoint, &atomic), -EMSGSIZE);
	}
}

static void try_all(struct rank *me)
{
	int descriptors = open_descriptors();

	try_lengths(me, WEFT_MESSAGE_MAX + 1);
	try_lengths(me, SIZE_MAX);
	try_small_limits(me, 1);
	try_small_limits(me, (size_t)1 << 32);
	try_counts(me);
	check_equal(open_descriptors(), descriptors);
}

/* The fast paths only open once the peer and its region have been used. */
RANKS_TEST(limits_hold_on_a_new_peer_and_on_one_in_use, .before_open = open_heap)
{
	try_all(me);
	check_equal(info_of(me, me->other).state, WEFT_PEER_UNUSED);
	setup.mapped = true;
	struct target target = open_target(
		me, (struct weft_region_opts){
			    .length = MIB, .key = KEY, .flags = READ_WRITE | WEFT_REGION_KEY});

	shake_hands(me);
	for (int i = 0; i < 3 && is_initiator(me); i++)
		check_ok(write_at(me, &target, 0, bytes, 8));
	try_all(me);
	shake_hands(me);
	check_equal(stats_of(me).unexpected_messages, 0);
	check(!is_target(me) || is_blank(target.memory + 8, MIB - 8));
	close_target(me, &target);
}
