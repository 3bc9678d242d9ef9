#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool matches(const char *pattern, const char *text)
{
	return !fnmatch(pattern, text, FNM_EXTMATCH);
}

/* Asking runs it, so a user's mpirun_job.sh must not be taken for one. */
const char *find_launcher(char *const *command)
{
	for (; *command; command++)
		if (matches("@(mpirun|mpiexec|orterun)?([.-]@(openmpi|mpich|hydra)*([0-9.]))",
			    basename(*command)))
			return *command;
	return NULL;
}

/* Returns an errno, and leaves @text empty, if it cannot be run. */
static int read_version(const char *launcher, char *text, size_t size)
{
	char *const arguments[] = {(char *)launcher, "--version", NULL};
	posix_spawn_file_actions_t actions;
	int ends[2];
	pid_t child;

	*text = '\0';
	if (pipe2(ends, O_CLOEXEC))
		return errno;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	int err = posix_spawnp(&child, launcher, &actions, NULL, arguments, environ);

	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	size_t length = 0;

	for (ssize_t more; (more = read(ends[0], text + length, size - 1 - length)) > 0;)
		length += (size_t)more;
	text[length] = '\0';
	close(ends[0]);
	if (!err)
		waitpid(child, NULL, 0);
	return err;
}

/* Copies the word that follows @lead in @text, if that is there. */
static void take_word(const char *text, const char *lead, char *word, size_t size)
{
	const char *found = strstr(text, lead);

	if (!found)
		return;
	found += strlen(lead);
	snprintf(word, size, "%.*s", (int)strcspn(found, " '\"\n/"), found);
}

struct mpi ask_launcher(const char *launcher)
{
	static char text[65536];
	struct mpi mpi = {.error = read_version(launcher, text, sizeof(text))};

	take_word(text, "(Open MPI) ", mpi.open_mpi_version, sizeof(mpi.open_mpi_version));
	take_word(text, "(OpenRTE) ", mpi.open_mpi_version, sizeof(mpi.open_mpi_version));
	take_word(text, "--with-device=", mpi.mpich_device, sizeof(mpi.mpich_device));
	return mpi;
}

/* As `--mca pml ob1`, `-genv NAME VALUE`, `-x NAME=VALUE` or `-genv=NAME=VALUE` would. */
const char *find_override(char *const *arguments, const char *name, const char *value)
{
	const char *parameter = matches("OMPI_MCA_*", name) ? name + strlen("OMPI_MCA_") : NULL;
	size_t length = strlen(name);

	for (char *const *at = arguments + 1; *at; at++) {
		const char *word = matches("-?(-)?(g)env=*", *at) ? strchr(*at, '=') + 1 : *at;
		const char *given = NULL;

		if (!strncmp(word, name, length) && word[length] == '=')
			given = word + length + 1;
		else if (matches("-?(-)?(g)env", at[-1])
				 ? !strcmp(word, name)
				 : parameter && !strcmp(word, parameter) &&
					   matches("-?(-)?(g)?(o)mca", at[-1]))
			given = at[1];
		if (given && strcmp(given, value) != 0)
			return given;
	}
	return NULL;
}
