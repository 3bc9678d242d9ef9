/* A process's rank among those of its job on this host, from its launcher's variables. */
#include <stdlib.h>
#include <string.h>

#include "efa/share.h"

#define RANKS_MAX 65536

/* Takes a number off @text. Gives -1 if there is none, or none that a launcher would write. */
static long take_number(const char **text)
{
	char *end;

	if (!*text || **text < '0' || **text > '9')
		return -1;
	long number = strtol(*text, &end, 10);

	*text = end;
	return number <= RANKS_MAX ? number : -1;
}

static long number_in(const char *variable)
{
	const char *text = getenv(variable);
	long number = take_number(&text);

	return number < 0 || *text ? -1 : number;
}

/* Slurm lists every node's count, with repeats folded: "8(x3),4". */
static long slurm_size_in(const char *variable)
{
	const char *list = getenv(variable);

	for (long node = number_in("SLURM_NODEID"); node >= 0 && list; list++) {
		long size = take_number(&list), repeats = 1;

		if (!strncmp(list, "(x", 2)) {
			list += 2;
			repeats = take_number(&list);
			list += *list == ')';
		}
		if (node < repeats)
			return size;
		if (repeats < 1 || *list != ',')
			break;
		node -= repeats;
	}
	return -1;
}

bool weft_local_rank_find(struct weft_local_rank *local)
{
	/* Each may have been started by a later one, and has inherited its variables. */
	static const struct {
		const char *rank, *size;
		long (*read_size)(const char *variable);
	} launchers[] = {
		{"LOCAL_RANK", "LOCAL_WORLD_SIZE", number_in}, /* torchrun */
		{"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", number_in},
		{"MPI_LOCALRANKID", "MPI_LOCALNRANKS", number_in}, /* Hydra */
		{"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", slurm_size_in},
	};

	for (size_t i = 0; i < WEFT_COUNT(launchers); i++) {
		long rank = number_in(launchers[i].rank);
		long size = launchers[i].read_size(launchers[i].size);

		if (size > 1 && rank >= 0 && rank < size) {
			*local = (struct weft_local_rank){(unsigned)rank, (unsigned)size,
							  launchers[i].rank};
			return true;
		}
	}
	return false;
}
