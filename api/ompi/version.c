/* Open MPI's component interface changes with each release, and with how it was configured. */
#include "component.h"

#include <ompi/win/win.h>
#include <stdio.h>
#include <string.h>

static bool has_our_layouts(void)
{
	return OBJ_CLASS(ompi_request_t)->cls_sizeof == sizeof(ompi_request_t) &&
	       OBJ_CLASS(ompi_communicator_t)->cls_sizeof == sizeof(ompi_communicator_t) &&
	       OBJ_CLASS(ompi_datatype_t)->cls_sizeof == sizeof(ompi_datatype_t) &&
	       OBJ_CLASS(ompi_win_t)->cls_sizeof == sizeof(ompi_win_t) &&
	       OBJ_CLASS(opal_convertor_t)->cls_sizeof == sizeof(opal_convertor_t);
}

int check_open_mpi(void)
{
	static bool told;
	char ours[32], theirs[MPI_MAX_LIBRARY_VERSION_STRING] = "";
	int length;

	snprintf(ours, sizeof(ours), "Open MPI v%d.%d.%d", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
		 OMPI_RELEASE_VERSION);
	PMPI_Get_library_version(theirs, &length);
	theirs[strcspn(theirs, ",")] = '\0';
	/* A suffix such as "rc1" is not in the numbers. */
	bool same = !strncmp(theirs, ours, strlen(ours)) &&
		    !strspn(theirs + strlen(ours), "0123456789");

	if (same && has_our_layouts())
		return OMPI_SUCCESS;
	if (!told)
		complain("the components were built for %s, and this is %s%s. Build them for it, "
			 "or use `weft run --provider`",
			 ours, theirs, same ? " with another configuration" : "");
	told = true;
	return OMPI_ERR_NOT_AVAILABLE;
}
