/*
 * An accelerator component on the tests' GPU memory. The only Open MPI 5 at hand that has headers
 * for components was built without CUDA, and so has the framework but no component for it.
 */
/* The linter reads this file with the headers of 4.1 too. */
#if __has_include(<opal/mca/accelerator/accelerator.h>)

#include <opal_config.h>

#include <opal/constants.h>
#include <opal/mca/accelerator/accelerator.h>

#include "device.h"

static int check_addr(const void *address, int *device, uint64_t *flags)
{
	bool on_gpu = mpi_device.holds(address);

	*device = on_gpu ? 0 : MCA_ACCELERATOR_NO_DEVICE_ID;
	*flags = 0;
	return on_gpu;
}

static int copy(int to_device, int from_device, void *to, const void *from, size_t size,
		opal_accelerator_transfer_type_t type)
{
	(void)to_device, (void)from_device, (void)type;
	mpi_device.copy(to, from, size);
	return OPAL_SUCCESS;
}

/* A job on weft's components calls nothing else. */
static opal_accelerator_base_module_t *init(void)
{
	static opal_accelerator_base_module_t module = {
		.check_addr = check_addr, .mem_copy = copy, .mem_move = copy};

	return &module;
}

static void finalize(opal_accelerator_base_module_t *module)
{
	(void)module;
}

opal_accelerator_base_component_t mca_accelerator_standin_component = {
	.base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "standin"},
	.accelerator_init = init,
	.accelerator_finalize = finalize,
};

#endif
