/* Address vectors, sources, and addressing by node and service. */
#include <netinet/in.h>
#include <stdio.h>

#include "node.h"

static void check_vector(struct node *me)
{
	struct weft_address found, pair[2] = {{{1}}, me->names[!me->id]};
	char text[WEFT_ADDRESS_TEXT_SIZE];
	size_t size = sizeof(text);
	fi_addr_t ids[2];
	int errors[2];

	check(me->peers[0] == 0 && me->peers[1] == 1);
	check_equal(fi_av_insert(me->av, pair, 2, ids, FI_SYNC_ERR, errors), 1);
	check(ids[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EINVAL);
	check(ids[1] == me->other && !errors[1]);
	check(fi_av_straddr(me->av, &pair[1], text, &size) == text && size == sizeof(text));
	check_equal(fi_av_insertsvc(me->av, text, NULL, ids, 0, NULL), 1);
	check_equal(ids[0], me->other);
	fi_av_straddr(me->av, &(struct weft_address){"name:\n\033[2J:1"}, text, &size);
	check_text(text, "a damaged address");

	/* Three insertions take three removals. */
	for (int i = 0; i < 3; i++) {
		size = sizeof(found);
		check_ok(fi_av_lookup(me->av, me->other, &found, &size));
		check(size == sizeof(found) && !memcmp(&found, &pair[1], size));
		check_ok(fi_av_remove(me->av, &me->other, 1, 0));
	}
	check_equal(fi_av_lookup(me->av, me->other, &found, &size), -FI_EINVAL);
	check_equal(fi_av_remove(me->av, &me->other, 1, 0), -FI_EINVAL);
	check_equal(fi_tinject(me->ep, "", 1, me->other, 0), -FI_EINVAL);

	/* A table's caller knows the index without being told. */
	check_equal(fi_av_insert(me->av, &pair[1], 1, NULL, 0, NULL), 1);
	meet(me);
	send_tagged(me, me->other, 8, 1);
	receive_tagged(me, me->other, 8, 1);
}

NODES_TEST(a_table_inserts_looks_up_and_removes, .av_type = FI_AV_TABLE)
{
	check_vector(me);
}

NODES_TEST(a_map_inserts_looks_up_and_removes, .av_type = FI_AV_MAP)
{
	check_vector(me);
}

static fi_addr_t source_of_next(struct node *me, fi_addr_t from)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;

	check_ok(fi_trecv(me->ep, NULL, 0, NULL, from, 0, 0, NULL));
	check_equal(fi_cq_sreadfrom(me->cq, &entry, 1, &source, NULL, -1), 1);
	return source;
}

NODES_TEST(a_sender_has_a_source_once_it_is_inserted, .caps = ALL_CAPS | FI_SOURCE,
	   .stranger = true)
{
	fi_addr_t to = me->id ? insert(me, &me->names[0]) : 0;

	for (int i = 0; me->id && i < 3; i++)
		send_tagged(me, to, 0, 0);
	meet(me);
	if (me->id)
		return;
	check(source_of_next(me, FI_ADDR_UNSPEC) == FI_ADDR_NOTAVAIL);
	insert(me, &me->names[0]);
	check_equal(insert(me, &me->names[1]), 1);
	check_equal(source_of_next(me, 1), 1);
	check_equal(source_of_next(me, FI_ADDR_UNSPEC), 1);
}

/* A port on loopback that is ours: the socket holds it, and lets a listener share it. */
static int reserve_port(struct rank *rank, char service[8])
{
	struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	socklen_t size = sizeof(place);

	check(fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
	check(!bind(fd, (void *)&place, size) && !getsockname(fd, (void *)&place, &size));
	snprintf(service, 8, "%d", share(rank, ntohs(place.sin_port)));
	return fd;
}

static void open_by_name(struct node *me, struct rank *rank, char service[8])
{
	int reserved = reserve_port(rank, service);

	unsetenv("WEFT_TRANSPORTS");
	node_open(me, rank,
		  (struct node_setup){.stranger = true,
				      .node = "127.0.0.1",
				      .service = rank->id ? "0" : service});
	close(reserved);
}

RANKS_TEST(a_client_reaches_a_server_by_node_and_service)
{
	struct fi_info *hints = hints_for((struct node_setup){0}), *info;
	struct weft_address found;
	size_t size = sizeof(found);
	char service[8];
	struct node node;
	fi_addr_t again;

	open_by_name(&node, me, service);
	check_ok(fi_getinfo(API, "127.0.0.1", service, 0, hints, &info));
	if (me->id) {
		node.other = insert(&node, info->dest_addr);
		check_equal(fi_av_insertsvc(node.av, "127.0.0.1", service, &again, 0, NULL), 1);
		check_equal(again, node.other);
		check_ok(fi_av_lookup(node.av, again, &found, &size));
		check(size == info->dest_addrlen && !memcmp(&found, info->dest_addr, size));
		send_tagged(&node, node.other, LARGE, 1);
		receive_tagged(&node, node.other, LARGE, 2);
	} else {
		struct fid_ep *rival;

		receive_tagged(&node, FI_ADDR_UNSPEC, LARGE, 1);
		send_tagged(&node, insert(&node, &node.names[1]), LARGE, 2);
		check_ok(fi_endpoint(node.domain, node.info, &rival, NULL));
		check_ok(fi_ep_bind(rival, &node.av->fid, 0));
		check_equal(fi_enable(rival), -FI_EADDRINUSE);
		check_ok(fi_close(&rival->fid));
	}
	meet(&node);
	node_close(&node);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

RANKS_TEST(a_key_keeps_other_callers_out, .ranks = 3)
{
	struct request request;
	char service[8];
	struct node node;

	setenv("FI_WEFT_KEY", me->id == 2 ? "guess" : "sesame", 1);
	open_by_name(&node, me, service);
	if (me->id) {
		check_equal(fi_av_insertsvc(node.av, "127.0.0.1", service, &node.other, 0, NULL),
			    1);
		post(&node, fi_tsend(node.ep, NULL, 0, NULL, node.other, 1, fresh(&request)));
		check_equal(finish(&node, &request), me->id == 2 ? FI_EKEYREJECTED : 0);
	} else {
		receive_tagged(&node, FI_ADDR_UNSPEC, 0, 1);
	}
	meet(&node);
	node_close(&node);
}
