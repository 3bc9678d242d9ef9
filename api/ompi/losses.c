/*
 * Lost ranks. weft fails the operations that name one; wildcards and collectives are failed here.
 * Those may wait for a live rank that has given up, so each rank tells its peers of every loss.
 */
#include "request.h"

#define NOTICE_HANDLER 0

struct entry {
	struct entry *next;
	weft_peer_id id;
	struct weft_address address; /* Only of a lost one. */
};

unsigned losses;
static struct entry *lost, *connected;

static struct entry *add_entry(struct entry **list, weft_peer_id id)
{
	struct entry *entry = malloc(sizeof(*entry));

	if (entry) {
		*entry = (struct entry){*list, id};
		*list = entry;
	}
	return entry;
}

static bool is_listed(const struct entry *list, weft_peer_id id)
{
	while (list && list->id != id)
		list = list->next;
	return list;
}

static void ignore(struct weft_endpoint *on, const struct weft_completion *done)
{
	(void)on, (void)done;
}

static void tell(weft_peer_id peer, struct entry *loss)
{
	weft_sendmsg(endpoint, &(struct weft_msg){.iov = &(struct iovec){&loss->address,
									 sizeof(loss->address)},
						  .iov_count = 1,
						  .peer = peer,
						  .tag = NOTICE_HANDLER,
						  .flags = WEFT_ACTIVE,
						  .callback = ignore});
}

/* The lock is held. An implicit peer has no address, until a communicator's ranks give it one. */
static void note_loss(weft_peer_id id)
{
	struct weft_address address;

	if (is_listed(lost, id))
		return;
	__atomic_store_n(&losses, losses + 1, __ATOMIC_RELAXED);
	if (weft_table_lookup(weft_endpoint_table(endpoint), id, &address) || !add_entry(&lost, id))
		return;
	lost->address = address;
	for (const struct entry *peer = connected; peer; peer = peer->next)
		if (peer->id != id)
			tell(peer->id, lost);
}

static void take_notice(struct weft_endpoint *on, const struct weft_completion *notice)
{
	weft_peer_id id;

	if (notice->length == sizeof(struct weft_address) &&
	    !weft_table_insert(weft_endpoint_table(on), notice->buffer, &id))
		note_loss(id);
}

void on_peer(struct weft_endpoint *on, weft_peer_id id, enum weft_peer_event event, int status,
	     void *context)
{
	struct weft_peer_info info = {0};
	char name[64];

	(void)context;
	if (event == WEFT_PEER_ARRIVED) {
		add_entry(&connected, id);
		for (struct entry *loss = lost; loss; loss = loss->next)
			tell(id, loss);
	}
	if (event != WEFT_PEER_LOST)
		return;
	describe_peer(id, name, sizeof(name));
	weft_peer_query(on, id, &info);
	complain("%s is lost: %s%s%s", name, weft_strerror(status), *info.reasons ? "; " : "",
		 info.reasons);
	note_loss(id);
}

void losses_open(void)
{
	weft_handler_set(endpoint, NOTICE_HANDLER, take_notice, NULL);
}

static void free_entries(struct entry **list)
{
	for (struct entry *entry; (entry = *list); free(entry))
		*list = entry->next;
}

void losses_close(void)
{
	free_entries(&lost);
	free_entries(&connected);
}

static bool is_lost(weft_peer_id id)
{
	struct weft_peer_info info;

	enter();
	bool found = is_listed(lost, id);

	if (!found && !weft_peer_query(endpoint, id, &info) && info.state == WEFT_PEER_GONE &&
	    info.status != -ESHUTDOWN) {
		note_loss(id);
		found = true;
	}
	leave();
	return found || id == NO_PEER;
}

bool look_for_lost_rank(ompi_communicator_t *comm)
{
	struct mca_pml_comm_t *state = comm->c_pml_comm;

	enter();
	unsigned now = losses;
	bool found = state->has_lost_rank, is_current = found || state->losses_seen == now;

	leave();
	if (is_current)
		return found;
	for (int rank = 0; !found && rank < comm->c_remote_group->grp_proc_count; rank++)
		found = is_lost(peer_of(comm, rank).id);
	enter();
	state->losses_seen = now;
	state->has_lost_rank |= found;
	leave();
	return found;
}

/* A wildcard that has its message goes on. The other side of a collective may have left. */
static void cancel_reliant(struct request *request)
{
	weft_cancel(endpoint, request, request->reliance == ON_ANY_RANK ? WEFT_UNSTARTED : 0);
}

void rely(struct request *request, enum reliance reliance)
{
	enter();
	request->reliance = reliance;
	leave();
	if (!has_lost_rank(request->base.req_mpi_object.comm))
		return;
	enter();
	cancel_reliant(request);
	leave();
}

/* The lock is not held while ranks are looked up. No request is freed before the end. */
void fail_reliant_requests(void)
{
	enter();
	for (struct request *request = all_requests; request; request = request->next_made) {
		if (!request->reliance)
			continue;
		ompi_communicator_t *comm = request->base.req_mpi_object.comm;

		OBJ_RETAIN(comm);
		leave();
		bool is_broken = look_for_lost_rank(comm);

		enter();
		if (is_broken && request->reliance && request->base.req_mpi_object.comm == comm)
			cancel_reliant(request);
		leave();
		OBJ_RELEASE(comm);
		enter();
	}
	leave();
}
