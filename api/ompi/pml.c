/* pml/weft: MPI's point-to-point messages, matched by weft. */
#include "request.h"

#include <ompi/mca/pml/base/base.h>

/* It is only ever considered if the `pml` parameter names it. */
#define PRIORITY 100

EXPORTED extern mca_pml_base_component_t mca_pml_weft_component;

static int add_procs(ompi_proc_t **processes, size_t count)
{
	return mca_pml_base_pml_check_selected("weft", processes, count);
}

static int del_procs(ompi_proc_t **processes, size_t count)
{
	(void)processes, (void)count;
	return OMPI_SUCCESS;
}

static int enable(bool on)
{
	(void)on;
	return OMPI_SUCCESS;
}

static int start(size_t count, ompi_request_t **requests)
{
	for (size_t i = 0; i < count; i++)
		if (requests[i] && requests[i]->req_type == OMPI_REQUEST_PML)
			requests[i]->req_start(1, &requests[i]);
	return OMPI_SUCCESS;
}

static int dump(ompi_communicator_t *comm, int verbose)
{
	(void)comm, (void)verbose;
	return mpi_error(POST(weft_endpoint_dump(endpoint, NULL, NULL)));
}

#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
/* Open MPI then refuses this rank's calls. Without --with-ft, it tells no other rank. */
static int revoke_comm(ompi_communicator_t *comm, bool only_collectives)
{
	comm->coll_revoked = true;
	comm->comm_revoked |= !only_collectives;
	return OMPI_SUCCESS;
}
#endif

static mca_pml_base_module_t module = {
	.pml_add_procs = add_procs,
	.pml_del_procs = del_procs,
	.pml_enable = enable,
	.pml_progress = progress,
	.pml_add_comm = add_comm,
	.pml_del_comm = del_comm,
	.pml_irecv_init = pml_irecv_init,
	.pml_irecv = pml_irecv,
	.pml_recv = pml_recv,
	.pml_isend_init = pml_isend_init,
	.pml_isend = pml_isend,
	.pml_send = pml_send,
	.pml_iprobe = pml_iprobe,
	.pml_probe = pml_probe,
	.pml_start = start,
	.pml_improbe = pml_improbe,
	.pml_mprobe = pml_mprobe,
	.pml_imrecv = pml_imrecv,
	.pml_mrecv = pml_mrecv,
	.pml_dump = dump,
	.pml_max_contextid = CONTEXT_MAX,
	.pml_max_tag = TAG_MAX,
#if OMPI_MAJOR_VERSION >= 5
	.pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID,
#if OPAL_ENABLE_FT_MPI
	.pml_revoke_comm = revoke_comm,
#endif
#endif
};

static int finalize(void)
{
	if (!endpoint)
		return OMPI_SUCCESS;
	give_back_waits();
	opal_progress_unregister(progress);
	endpoint_close();
	peers_close();
	free_all_requests();
	return OMPI_SUCCESS;
}

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool mpi_threads)
{
	(void)progress_threads, (void)mpi_threads;
	*priority = PRIORITY;
#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
	if (ompi_ftmpi_enabled) {
		complain("Open MPI's fault tolerance (--with-ft) runs on pml/ob1 only");
		return NULL;
	}
#endif
	if (endpoint_open())
		return NULL;
	if (peers_open()) {
		finalize();
		return NULL;
	}
	look_for_accelerator();
	take_over_waits();
	return &module;
}

mca_pml_base_component_t mca_pml_weft_component = {
	.pmlm_version =
		{
#if OMPI_MAJOR_VERSION < 5
			MCA_PML_BASE_VERSION_2_0_0,
#else
			MCA_PML_BASE_VERSION_2_1_0,
#endif
			COMPONENT_FIELDS},
	.pmlm_init = init,
	.pmlm_finalize = finalize,
};
