/* Kernels and sandboxes that do not answer a question about a socket, as gVisor does not. */
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "ranks.h"
#include "refusals.h"

#define TCP "transports=tcp"
#define SENDS 16
#define SIZE 60000

static void refuse_option(int system_call, int level, int option)
{
	REFUSE_WHERE(system_call, ENOPROTOOPT, SCMP_A1(SCMP_CMP_EQ, (scmp_datum_t)level),
		     SCMP_A2(SCMP_CMP_EQ, (scmp_datum_t)option));
}

static void without_outq(struct rank *me)
{
	(void)me;
	REFUSE_WHERE(SCMP_SYS(ioctl), ENOPROTOOPT, SCMP_A1(SCMP_CMP_EQ, SIOCOUTQ));
}

static void without_tcp_info(struct rank *me)
{
	(void)me;
	refuse_option(SCMP_SYS(getsockopt), IPPROTO_TCP, TCP_INFO);
}

static void without_either(struct rank *me)
{
	without_outq(me);
	without_tcp_info(me);
}

/* Rank 0 completes more sends than the kernel of rank 1, which does not read, takes in. */
static void send_unread(struct rank *me)
{
	shake_hands(me);
	/* Whatever this host's default is. It fails on those that are no sockets. */
	for (int fd = STDERR_FILENO + 1; me->id && fd < 64; fd++)
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){128 * KIB}, sizeof(int));
	barrier(me);
	barrier_without_progress(me);
	for (uint64_t i = 0; !me->id && i < SENDS; i++)
		send_pattern(me, me->other, SIZE, i);
}

/* A byte that reaches a closed socket makes its kernel drop what it has not delivered. */
static void close_before_the_peer_reads(struct rank *me)
{
	struct op close = {0};

	send_unread(me);
	if (!me->id) {
		check_ok(weft_endpoint_close(me->endpoint, -1, &close));
		settle(me);
	}
	barrier_without_progress(me);
	if (!me->id) {
		check_ok(await(me, &close));
		me->endpoint = NULL;
		return;
	}
	check_ok(weft_inject(me->endpoint, me->other, "x", 1, 0));
	for (uint64_t i = 0; i < SENDS; i++)
		receive_pattern(me, me->other, SIZE, i);
	while (!me->event_count || !me->events[me->event_count - 1].status)
		pump(me, 10);
}

TEST(completed_sends_outlive_a_close_without_siocoutq)
{
	run_ranks(close_before_the_peer_reads,
		  (struct plan){.settings = TCP, .before_open = without_outq});
	run_ranks(close_before_the_peer_reads,
		  (struct plan){.settings = TCP, .before_open = without_either});
}

RANKS_TEST(a_close_without_siocoutq_needs_no_progress_of_the_peer, .settings = TCP,
	   .before_open = without_outq)
{
	shake_hands(me);
	barrier(me);
	barrier_without_progress(me);
	if (!me->id)
		check_ok(close_endpoint(me, -1));
	barrier_without_progress(me);
}

RANKS_TEST(a_close_without_siocoutq_reports_what_it_could_not_deliver, .settings = TCP,
	   .before_open = without_outq)
{
	send_unread(me);
	if (!me->id)
		check_equal(close_endpoint(me, 50), -ETIMEDOUT);
	barrier_without_progress(me);
}

static void pause_for(struct rank *me, int timeout_ms)
{
	struct op pause;

	post_recv(me, &pause,
		  (struct weft_msg){.peer = WEFT_PEER_ANY, .tag = SENDS, .timeout_ms = timeout_ms},
		  NULL, 0);
	check_equal(await(me, &pause), -ETIMEDOUT);
}

RANKS_TEST(a_busy_peer_with_full_buffers_lives_without_tcp_info, .settings = TCP "; tcp_timeout=3s",
	   .before_open = without_tcp_info)
{
	send_unread(me);
	if (!me->id)
		pause_for(me, 3500);
	barrier_without_progress(me);
	for (uint64_t i = 0; me->id && i < SENDS; i++)
		receive_pattern(me, me->other, SIZE, i);
	shake_hands(me);
}

RANKS_TEST(a_busy_peer_is_reached_without_tcp_info, .settings = TCP,
	   .before_open = without_tcp_info)
{
	struct weft_endpoint *impatient = NULL;
	struct op send = {0};
	weft_peer_id peer;

	if (!me->id) {
		check_ok(weft_endpoint_open(
			me->reactor,
			&(struct weft_endpoint_opts){.settings = "connect_timeout=100ms"},
			&impatient));
		check_ok(weft_table_insert(weft_endpoint_table(impatient), address_of(me, 1),
					   &peer));
		check_ok(weft_send(impatient, peer, NULL, 0, 0, &send));
		pause_for(me, 300);
	}
	barrier_without_progress(me);
	if (!me->id) {
		struct weft_completion done;

		check_equal(weft_wait(impatient, &done, 1, -1), 1);
		check_ok(done.status);
	}
	barrier(me);
}

static void without_keep_alive(struct rank *me)
{
	(void)me;
	refuse_option(SCMP_SYS(setsockopt), IPPROTO_TCP, TCP_KEEPIDLE);
}

RANKS_TEST(a_lack_of_keep_alive_is_logged_once, .settings = TCP, .before_open = without_keep_alive)
{
	shake_hands(me);
	check_equal(occurrences(me->log, "refuses TCP keep-alive"), 1);
}

RANKS_TEST(a_port_that_cannot_be_shared_is_refused, .ranks = 1, .settings = TCP)
{
	refuse_option(SCMP_SYS(setsockopt), SOL_SOCKET, SO_REUSEPORT);
	check_refused(weft_endpoint_listen(me->endpoint, "127.0.0.1:0", NULL, WEFT_LISTEN_SHARED),
		      -ENOPROTOOPT, "SO_REUSEPORT");
}

RANKS_TEST(a_sandbox_without_netlink_is_told_what_to_do, .ranks = 1, .settings = TCP)
{
	struct weft_endpoint *endpoint;

	REFUSE_WHERE(SCMP_SYS(socket), EAFNOSUPPORT, SCMP_A0(SCMP_CMP_EQ, AF_NETLINK));
	check_refused(weft_endpoint_open(me->reactor, NULL, &endpoint), -EAFNOSUPPORT,
		      "listen=named");
	check_ok(weft_endpoint_open(
		me->reactor, &(struct weft_endpoint_opts){.settings = "listen=named"}, &endpoint));
	check(weft_endpoint_listen(endpoint, "127.0.0.1:0", NULL, 0) > 0);
}
