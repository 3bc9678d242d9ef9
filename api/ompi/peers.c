/* From a communicator's ranks to weft's peers. An address is fetched on its rank's first use. */
#include "request.h"

#include <opal/class/opal_hash_table.h>
#if OMPI_MAJOR_VERSION < 5
#include <opal/mca/pmix/pmix.h>
#define SCOPE_GLOBAL OPAL_PMIX_GLOBAL
#else
#include <opal/mca/pmix/pmix-internal.h>
#define SCOPE_GLOBAL PMIX_GLOBAL
#endif

#define ADDRESS_KEY "weft.address"

/* Peer ids by process name, since asking PMIx again for each new communicator is slow. */
static opal_hash_table_t ids;

int peers_open(void)
{
	struct weft_address address;
	int err;

	OBJ_CONSTRUCT(&ids, opal_hash_table_t);
	if ((err = opal_hash_table_init(&ids, 64)))
		return err;
	weft_endpoint_address(endpoint, &address);
	OPAL_MODEX_SEND_STRING(err, SCOPE_GLOBAL, ADDRESS_KEY, &address, sizeof(address));
	return err;
}

void peers_close(void)
{
	OBJ_DESTRUCT(&ids);
}

/* Without a parent, ranks agree only on a number that the launcher counts out. */
static uint32_t context_of(const ompi_communicator_t *comm)
{
#if OMPI_MAJOR_VERSION < 5
	return comm->c_contextid;
#else
	return OMPI_COMM_IS_GLOBAL_INDEX(comm)
		       ? comm->c_index
		       : CONTEXT_MAX + 1 + (comm->c_contextid.cid_base & CONTEXT_MAX);
#endif
}

int add_comm(ompi_communicator_t *comm)
{
	int ranks = comm->c_remote_group->grp_proc_count;

	if (ranks > RANKS_MAX || ompi_comm_size(comm) > RANKS_MAX) {
		complain("a communicator may have %d ranks at most", RANKS_MAX);
		return OMPI_ERR_NOT_SUPPORTED;
	}
	struct mca_pml_comm_t *state = calloc(1, sizeof(*state) + ranks * sizeof(*state->peers));

	if (!state)
		return OMPI_ERR_OUT_OF_RESOURCE;
	state->receive_bits = context_bits(context_of(comm));
	state->send_bits = state->receive_bits | rank_bits(ompi_comm_rank(comm));
	comm->c_pml_comm = state;
	return OMPI_SUCCESS;
}

int del_comm(ompi_communicator_t *comm)
{
	free(comm->c_pml_comm);
	comm->c_pml_comm = NULL;
	return OMPI_SUCCESS;
}

static weft_peer_id insert(opal_process_name_t name)
{
	uint8_t *address = NULL;
	weft_peer_id id = NO_PEER;
	size_t size = 0;
	int err;

	OPAL_MODEX_RECV_STRING(err, ADDRESS_KEY, &name, &address, &size);
	if (err || size != sizeof(struct weft_address))
		complain("process %s does not run on weft: start every rank under `weft run`",
			 OPAL_NAME_PRINT(name));
	else if (weft_table_insert(weft_endpoint_table(endpoint), (void *)address, &id))
		complain("process %s: %s", OPAL_NAME_PRINT(name), weft_last_error());
	free(address);
	return id;
}

struct peer look_up_peer(ompi_communicator_t *comm, int rank)
{
	const opal_proc_t *process = &ompi_comm_peer_lookup(comm, rank)->super;
	uint64_t key = (uint64_t)process->proc_name.jobid << 32 | process->proc_name.vpid;
	void *known;

	enter();
	bool is_known = !opal_hash_table_get_value_uint64(&ids, key, &known);

	leave();
	struct peer peer = {is_known ? (weft_peer_id)(uintptr_t)known : insert(process->proc_name),
			    OPAL_PROC_ON_LOCAL_NODE(process->proc_flags) ? PLACE_THIS_HOST
									 : PLACE_OTHER_HOST};

	enter();
	// NOLINTNEXTLINE(performance-no-int-to-ptr): the table holds pointers
	opal_hash_table_set_value_uint64(&ids, key, (void *)(uintptr_t)peer.id);
	leave();
	__atomic_store(&comm->c_pml_comm->peers[rank], &peer, __ATOMIC_RELEASE);
	return peer;
}

void describe_peer(weft_peer_id id, char *name, size_t size)
{
	uint64_t key;
	void *known;

	snprintf(name, size, "a process that had sent to this one");
	OPAL_HASH_TABLE_FOREACH(key, uint64, known, &ids)
	{
		if ((uintptr_t)known == id)
			snprintf(name, size, "rank %u%s", (unsigned)key,
				 key >> 32 == OPAL_PROC_MY_NAME.jobid ? "" : " of another job");
	}
}
