/* Communicators: from groups, and between halves of a job, by a port, or with a spawned job. */
#include "check.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

/* Every rank sends to every remote one, and receives from any source. */
void talk_across(MPI_Comm inter)
{
	enum {
		SIZE = 100000
	};
	int me, remotes;

	MPI_Comm_rank(inter, &me);
	MPI_Comm_remote_size(inter, &remotes);
	MPI_Request *sends = calloc((size_t)remotes, sizeof(MPI_Request));
	char *out = patterned(SIZE, 1 + me), *in = patterned(SIZE, 0);
	int sources = 0, total;
	MPI_Status status;

	check(sends);
	for (int i = 0; i < remotes; i++)
		MPI_Isend(out, SIZE, MPI_BYTE, i, i, inter, &sends[i]);
	for (int i = 0; i < remotes; i++) {
		MPI_Recv(in, SIZE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, inter, &status);
		check(status.MPI_TAG == me && has_pattern(in, SIZE, 1 + status.MPI_SOURCE));
		sources += 1 + status.MPI_SOURCE;
	}
	for (int i = 0; i < remotes; i++)
		MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
	MPI_Allreduce(&(int){1 + me}, &total, 1, MPI_INT, MPI_SUM, inter);
	check(sources == remotes * (remotes + 1) / 2 && total == sources);
	free(sends);
	free(out);
	free(in);
}

#ifdef MPI_SESSION_NULL
/* Rank 0 has one communicator more, so that the ranks number the new ones differently. */
static void make_from_groups(void)
{
	MPI_Comm extra = rank ? MPI_COMM_NULL : returning_errors(MPI_COMM_SELF), made[2];
	MPI_Request requests[2];
	MPI_Session session;
	MPI_Group group;
	int got;

	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
	MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
	for (int i = 0; i < 2; i++) {
		MPI_Comm_create_from_group(group, i ? "second" : "first", MPI_INFO_NULL,
					   MPI_ERRORS_RETURN, &made[i]);
		MPI_Isend(i ? &right : &rank, 1, MPI_INT, right, 0, made[i], &requests[i]);
	}
	for (int i = 2; i--;)
		check(!MPI_Recv(&got, 1, MPI_INT, left, 0, made[i], MPI_STATUS_IGNORE) &&
		      got == (i ? rank : left) && !MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
#ifdef MPIX_ERR_REVOKED
	MPIX_Comm_revoke(made[0]);
	check(class_of(MPI_Barrier(made[0])) == MPIX_ERR_REVOKED && !MPI_Barrier(made[1]));
#endif
	for (int i = 0; i < 2; i++)
		MPI_Comm_free(&made[i]);
	if (!rank)
		MPI_Comm_free(&extra);
	MPI_Group_free(&group);
	MPI_Session_finalize(&session);
}
#endif

void check_intercommunicators(void)
{
	MPI_Comm half, inter, merged;
	int size;

	MPI_Comm_split(WORLD, rank % 2, rank, &half);
	MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 0, &inter);
	talk_across(inter);
	MPI_Intercomm_merge(inter, rank % 2, &merged);
	MPI_Allreduce(&(int){1}, &size, 1, MPI_INT, MPI_SUM, merged);
	check(size == ranks);
	MPI_Comm_free(&merged);
	MPI_Comm_free(&inter);
	MPI_Comm_free(&half);
#ifdef MPI_SESSION_NULL
	make_from_groups();
#endif
}

void check_connect(void)
{
	char port[MPI_MAX_PORT_NAME] = "";
	MPI_Comm half, inter;

	MPI_Comm_split(WORLD, rank % 2, rank, &half);
	if (!rank)
		MPI_Open_port(MPI_INFO_NULL, port);
	MPI_Bcast(port, sizeof(port), MPI_CHAR, 0, WORLD);
	(rank % 2 ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, half, &inter);
	talk_across(inter);
	MPI_Comm_disconnect(&inter);
	MPI_Comm_free(&half);
	if (!rank)
		MPI_Close_port(port);
}

/* Twice, so that the first children have gone while this job goes on. */
void check_spawn(void)
{
	for (int children = 1; children <= 2; children++) {
		MPI_Comm inter;

		MPI_Comm_spawn(program, MPI_ARGV_NULL, children, MPI_INFO_NULL, 0, WORLD, &inter,
			       MPI_ERRCODES_IGNORE);
		talk_across(inter);
		MPI_Comm_disconnect(&inter);
	}
}
