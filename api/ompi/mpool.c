/* mpool/weft: MPI_Alloc_mem() gives memory that local ranks can map. */
#include "component.h"

#include <opal/mca/mpool/mpool.h>

#define ALIGNMENT 64
/* Ordinary memory has 50. */
#define PRIORITY 100

EXPORTED extern mca_mpool_base_component_t mca_mpool_weft_component;

/* After NULL, Open MPI takes ordinary memory. */
static void *allocate(mca_mpool_base_module_t *pool, size_t size, size_t alignment, uint32_t flags)
{
	void *memory;

	(void)pool, (void)flags;
	return alignment > ALIGNMENT || weft_mem_alloc(size, &memory) ? NULL : memory;
}

static void release(mca_mpool_base_module_t *pool, void *memory)
{
	(void)pool;
	weft_mem_free(memory);
}

static mca_mpool_base_module_t module = {.mpool_component = &mca_mpool_weft_component,
					 .mpool_alloc = allocate,
					 .mpool_free = release};

/* Hints ask for something special, such as huge pages. */
static int query(const char *hints, int *priority, mca_mpool_base_module_t **out)
{
	if (!endpoint || (hints && *hints))
		return OPAL_ERR_NOT_AVAILABLE;
	*priority = PRIORITY;
	*out = &module;
	return OPAL_SUCCESS;
}

mca_mpool_base_component_t mca_mpool_weft_component = {
	.mpool_version =
		{
#if OMPI_MAJOR_VERSION < 5
			MCA_MPOOL_BASE_VERSION_3_0_0,
#else
			MCA_MPOOL_BASE_VERSION_3_1_0,
#endif
			COMPONENT_FIELDS},
	.mpool_query = query,
};
