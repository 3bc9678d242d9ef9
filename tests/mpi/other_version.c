/* Preloaded, this makes Open MPI pass for another release. */
#include <mpi.h>
#include <stdio.h>

int PMPI_Get_library_version(char *version, int *length)
{
	*length = sprintf(version, "Open MPI v%d.%d.%d0, package: none", OMPI_MAJOR_VERSION,
			  OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
	return MPI_SUCCESS;
}
