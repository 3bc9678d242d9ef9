/* On a kernel that gives a socket's own pid as its peer's, as gVisor has done. */
#include <sys/socket.h>
#include <sys/syscall.h>

#include "gpu.h"

/* This stands in front of the C library's. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int getsockopt(int fd, int level, int name, void *value,
						      socklen_t *size)
{
	int result = (int)syscall(SYS_getsockopt, fd, level, name, value, size);

	if (!result && level == SOL_SOCKET && name == SO_PEERCRED)
		((struct ucred *)value)->pid = getpid();
	return result;
}

/* The ranks are forks of one process, so the decoy is where the sender's buffer is. */
static void transfer_past_a_decoy(struct rank *me, enum memory memory)
{
	struct buffer first = blank_buffer(memory, MIB), second = blank_buffer(memory, MIB);
	const char *protocol = transfer(me, me->id ? second : first, 1);

	check(memory == ON_HOST || !strcmp(protocol, "shm-ipc"));
	free_buffer(first);
	free_buffer(second);
}

GPU_TEST(a_peers_address_is_not_taken_for_ours)
{
	shake_hands(me);
	transfer_past_a_decoy(me, ON_GPU);
	transfer_past_a_decoy(me, ON_HOST);
	check_equal(info_of(me, me->other).self_copy, 0);
	check_mentions(info_of(me, me->other).reasons, "does not tell its pid");
}

GPU_TEST(an_endpoint_of_this_process_is_still_known_as_one, .ranks = 1)
{
	struct rank twin = open_twin(me, me->reactor);
	struct buffer from = patterned_buffer(ON_GPU, MIB, 1), to = blank_buffer(ON_GPU, MIB);
	struct op send, receive;

	start_send(me, &send, (struct weft_msg){0}, from);
	start_recv(&twin, &receive, (struct weft_msg){0}, to);
	check_ok(await(&twin, &receive));
	check_ok(await(me, &send));
	check_text(receive.done.protocol, "shm-ipc");
	check_whole(to, 1);
	free_buffer(from);
	free_buffer(to);
}
