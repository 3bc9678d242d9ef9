/* osc/weft: making and freeing windows. Those of MPI_Win_allocate_shared() are osc/sm's. */
#include "window.h"

#include <ompi/mca/osc/base/base.h>
#include <sys/param.h>

/* Above osc/sm's 100. */
#define PRIORITY 110

int register_range(void *start, size_t length, struct range *range)
{
	bool on_gpu = is_on_gpu((struct data){start, length, MPI_BYTE});
	struct weft_region_opts opts = {.start = start,
					.length = length,
					.flags = REGION_FLAGS | (on_gpu ? WEFT_REGION_DEVICE : 0)};
	uint64_t key;

	if (POST(weft_region_register(endpoint, &opts, &key))) {
		complain("a window's memory: %s", weft_last_error());
		return MPI_ERR_RMA_ATTACH;
	}
	*range = (struct range){(uintptr_t)start, length, key, on_gpu};
	return MPI_SUCCESS;
}

void deregister_range(struct range range)
{
	struct wait wait = {0};

	await_post(POST(weft_region_deregister(endpoint, range.key, end_wait, &wait)), &wait);
}

static int allocate(size_t size, void **memory)
{
	if (!weft_mem_alloc(size, memory))
		return MPI_SUCCESS;
	complain("a window's memory: %s", weft_last_error());
	return MPI_ERR_NO_MEM;
}

static int allocate_aligned(struct window *window, size_t size, opal_info_t *info, void **base)
{
	size_t alignment = 1;

#if OMPI_MAJOR_VERSION >= 5
	ompi_osc_base_set_memory_alignment(info, &alignment);
#endif
	(void)info;
	int error = allocate(MAX(size, 1) + alignment - 1, &window->allocated);

	if (!error)
		*base = (char *)window->allocated + -(uintptr_t)window->allocated % alignment;
	return error;
}

static int expose(struct window *window, void **base, size_t size, opal_info_t *info)
{
	bool is_dynamic = window->flavor == MPI_WIN_FLAVOR_DYNAMIC;
	size_t control_size = sizeof(struct control) + sizeof(struct attachments) +
			      (is_dynamic ? ATTACHMENTS_MAX * sizeof(struct range) : 0);
	int error = allocate(control_size, (void **)&window->control);

	if (error ||
	    (error = register_range(window->control, control_size, &window->own.control)) ||
	    is_dynamic)
		return error;
	if (window->flavor == MPI_WIN_FLAVOR_ALLOCATE &&
	    (error = allocate_aligned(window, size, info, base)))
		return error;
	return size ? register_range(*base, size, &window->own.memory) : MPI_SUCCESS;
}

/* Every rank learns of any rank's failure. */
static int exchange(struct window *window)
{
	ompi_communicator_t *comm = window->comm;
	int error = comm->c_coll->coll_allgather(&window->own, sizeof(window->own), MPI_BYTE,
						 window->exposures, sizeof(window->own), MPI_BYTE,
						 comm, comm->c_coll->coll_allgather_module);

	for (int rank = 0; !error && rank < ompi_comm_size(comm); rank++)
		error = window->exposures[rank].error;
	return error;
}

/* A key's first use needs its target's progress. Later, a local one may compute undisturbed. */
static int use_local_keys(struct window *window)
{
	ompi_communicator_t *comm = window->comm;
	int error = MPI_SUCCESS;

	for (int rank = 0; !error && rank < ompi_comm_size(comm); rank++) {
		struct range ranges[] = {window->exposures[rank].control,
					 window->exposures[rank].memory};

		if (!OPAL_PROC_ON_LOCAL_NODE(ompi_comm_peer_lookup(comm, rank)->super.proc_flags))
			continue;
		/* The read is empty, since the window need not begin with mapped memory. */
		for (size_t i = 0; !error && i < 2 && ranges[i].length; i++)
			error = read_and_wait(window, rank, NULL,
					      (struct range){ranges[i].start, 0, ranges[i].key});
		struct target *target = &window->targets[rank];
		weft_peer_id peer = peer_of(comm, rank).id;

		/* Without a pointer, every access is weft's. */
		enter();
		weft_region_map(endpoint, peer, ranges[1].key, (void **)&target->memory,
				&target->mapping);
		leave();
	}
	int barrier = comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);

	return error ? error : barrier;
}

static void destroy(struct window *window)
{
	if (window->own.control.length) {
		detach_all(window);
		deregister_range(window->own.control);
	}
	if (window->own.memory.length)
		deregister_range(window->own.memory);
	for (int rank = 0; window->comm && rank < ompi_comm_size(window->comm); rank++) {
		free(window->targets[rank].attachments);
		POST(weft_region_unmap(endpoint, window->targets[rank].mapping));
	}
	if (window->comm)
		ompi_comm_free(&window->comm);
	weft_mem_free(window->control);
	weft_mem_free(window->allocated);
	free(window->exposures);
	free(window->targets);
	free(window->used);
	free(window);
}

/* It is freed even if a rank is lost. At MPI_Finalize(), Open MPI frees those that are left. */
static int free_window(ompi_win_t *win)
{
	struct window *window = window_of(win);
	ompi_communicator_t *comm = window->comm;

	osc_flush_all(win);
	comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);
	destroy(window);
	win->w_osc_module = NULL;
	return MPI_SUCCESS;
}

static const ompi_osc_base_module_t module = {
	.osc_win_attach = osc_attach,
	.osc_win_detach = osc_detach,
	.osc_free = free_window,
	.osc_put = osc_put,
	.osc_get = osc_get,
	.osc_accumulate = osc_accumulate,
	.osc_compare_and_swap = osc_compare_and_swap,
	.osc_fetch_and_op = osc_fetch_and_op,
	.osc_get_accumulate = osc_get_accumulate,
	.osc_rput = osc_rput,
	.osc_rget = osc_rget,
	.osc_raccumulate = osc_raccumulate,
	.osc_rget_accumulate = osc_rget_accumulate,
	.osc_fence = osc_fence,
	.osc_start = osc_start,
	.osc_complete = osc_complete,
	.osc_post = osc_post,
	.osc_wait = osc_wait,
	.osc_test = osc_test,
	.osc_lock = osc_lock,
	.osc_unlock = osc_unlock,
	.osc_lock_all = osc_lock_all,
	.osc_unlock_all = osc_unlock_all,
	.osc_sync = osc_sync,
	.osc_flush = osc_flush,
	.osc_flush_all = osc_flush_all,
	.osc_flush_local = osc_flush,
	.osc_flush_local_all = osc_flush_all,
};

static int create(ompi_win_t *win, void **base, size_t size, int unit, ompi_communicator_t *comm,
		  opal_info_t *info, int flavor, int *model)
{
	struct window *window = malloc(sizeof(*window));
	size_t ranks = ompi_comm_size(comm);

	if (!window)
		return MPI_ERR_NO_MEM;
	*window = (struct window){.base = module,
				  .flavor = flavor,
				  .own.unit = flavor == MPI_WIN_FLAVOR_DYNAMIC ? 1 : unit,
				  .exposures = calloc(ranks, sizeof(*window->exposures)),
				  .targets = calloc(ranks, sizeof(*window->targets)),
				  .used = calloc(ranks, sizeof(*window->used)),
				  .access.count = -1,
				  .exposure.count = -1};
	int error = window->exposures && window->targets && window->used
			    ? ompi_comm_dup(comm, &window->comm)
			    : MPI_ERR_NO_MEM;

	if (error) {
		window->comm = NULL;
	} else {
		window->own.error = expose(window, base, size, info);
		error = exchange(window);
	}
	if (error || (error = use_local_keys(window))) {
		destroy(window);
		return error;
	}
	win->w_osc_module = &window->base;
	*model = MPI_WIN_UNIFIED;
	return MPI_SUCCESS;
}

static int query(ompi_win_t *win, void **base, size_t size, int unit, ompi_communicator_t *comm,
		 opal_info_t *info, int flavor)
{
	(void)win, (void)base, (void)size, (void)unit, (void)comm, (void)info;
	return endpoint && flavor != MPI_WIN_FLAVOR_SHARED ? PRIORITY : -1;
}

static int init(bool progress_threads, bool mpi_threads)
{
	(void)progress_threads, (void)mpi_threads;
	return OMPI_SUCCESS;
}

static int finalize(void)
{
	return OMPI_SUCCESS;
}

EXPORTED ompi_osc_base_component_t mca_osc_weft_component = {
	.osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, COMPONENT_FIELDS},
	.osc_init = init,
	.osc_query = query,
	.osc_select = create,
	.osc_finalize = finalize,
};
