/* GPU buffers, which Open MPI 5 tells apart by its accelerator framework. */
#include "component.h"

#if OMPI_MAJOR_VERSION >= 5

#include <opal/mca/accelerator/base/base.h>
#include <string.h>

bool has_accelerator;

void look_for_accelerator(void)
{
	const char *name = opal_accelerator_base_selected_component.base_version.mca_component_name;

	has_accelerator = strcmp(name, "null") != 0;
}

bool accelerator_holds(const void *address)
{
	uint64_t flags;
	int device;

	return opal_accelerator.check_addr(address, &device, &flags) > 0;
}

#endif
