/* Finding a process's reactors, and collecting their answers. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "../bench/team.h"
#include "stat.h"

#define ANSWER_MAX (4 << 20)
#define READ_SIZE (64 << 10)
/* Nothing says when a full backlog has room again. */
#define RETRY_MS 50

static void add_reactor(const char *name, void *context)
{
	struct survey *survey = context;
	struct reactor **place = &survey->reactors;

	for (; *place; place = &(*place)->next)
		if (!strcmp((*place)->name, name))
			return;
	*place = allocate(sizeof(**place));
	**place = (struct reactor){.number = ++survey->reactors_seen, .fd = -1};
	snprintf((*place)->name, sizeof((*place)->name), "%s", name);
}

static void end_question(struct reactor *reactor, const char *error)
{
	if (reactor->fd >= 0)
		close(reactor->fd);
	free(reactor->text);
	reactor->fd = -1;
	reactor->text = NULL;
	reactor->size = 0;
	reactor->is_asked = false;
	reactor->error = error;
}

/* The kernel gives the user who began to listen: root, for a server that has dropped that since. */
static bool is_trusted(int fd, const struct process *process)
{
	struct ucred owner;
	socklen_t size = sizeof(owner);

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &size) &&
	       owner.pid == process->pid && (owner.uid == geteuid() || !owner.uid);
}

static void dial(struct reactor *reactor, const struct process *process)
{
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	size_t length = strlen(reactor->name);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		die("cannot open a Unix socket: %s", strerror(errno));
	memcpy(name.sun_path + 1, reactor->name, length);
	int code = connect(fd, (struct sockaddr *)&name,
			   (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length))
			   ? errno
			   : 0;

	if (!code && is_trusted(fd, process)) {
		reactor->fd = fd;
		return;
	}
	close(fd);
	if (code && code != EAGAIN && code != ECONNREFUSED)
		die("cannot connect to process %d: %s", process->pid, strerror(code));
	reactor->is_asked = code == EAGAIN;
	reactor->is_gone = !reactor->is_asked;
}

static const char *take_answer(struct reactor *reactor)
{
	struct answer answer;

	if (!reactor->size)
		return "it hung up: it was closing, or the process is out of descriptors (raise "
		       "ulimit -n) or of memory";
	reactor->text[reactor->size] = '\0';
	const char *error = parse_answer(&answer, reactor->text, reactor->size);

	reactor->text = NULL;
	if (error) {
		free_answer(&answer);
		return error;
	}
	free_answer(&reactor->earlier);
	reactor->earlier = reactor->latest;
	reactor->latest = answer;
	reactor->answered_ns = now_ns();
	if (reactor->earlier.records)
		compare_answers(answer.records, reactor->earlier.records);
	return NULL;
}

static void receive(struct reactor *reactor)
{
	ssize_t got;

	do {
		char *grown = realloc(reactor->text, reactor->size + READ_SIZE + 1);

		if (!grown)
			die("out of memory");
		reactor->text = grown;
		got = read(reactor->fd, reactor->text + reactor->size, READ_SIZE);
		reactor->size += got > 0 ? (size_t)got : 0;
	} while (got > 0 && reactor->size <= ANSWER_MAX);
	if (reactor->size > ANSWER_MAX)
		end_question(reactor, "its answer is too long");
	else if (!got || errno != EAGAIN)
		end_question(reactor, take_answer(reactor));
}

/* Takes what has come. Returns how many reactors are still worth waiting for. */
static nfds_t collect(struct survey *survey, struct pollfd *awaited)
{
	nfds_t count = 0;

	for (struct reactor *reactor = survey->reactors; reactor; reactor = reactor->next) {
		if (reactor->is_asked && reactor->fd < 0)
			dial(reactor, &survey->process);
		if (reactor->fd >= 0)
			receive(reactor);
		if (reactor->is_asked && now_ns() - reactor->asked_ns < survey->timeout_ns)
			awaited[count++] = (struct pollfd){reactor->fd, POLLIN};
	}
	return count;
}

static void remove_reactor(struct reactor **place)
{
	struct reactor *reactor = *place;

	*place = reactor->next;
	end_question(reactor, NULL);
	free_answer(&reactor->latest);
	free_answer(&reactor->earlier);
	free(reactor);
}

void take_sample(struct survey *survey)
{
	size_t count = 0;

	process_list_sockets(&survey->process, add_reactor, survey);
	for (struct reactor *reactor = survey->reactors; reactor; reactor = reactor->next) {
		if (!reactor->is_asked)
			reactor->asked_ns = now_ns();
		reactor->is_asked = true;
		reactor->error = NULL;
		count++;
	}
	struct pollfd *awaited = allocate((count + 1) * sizeof(*awaited));

	for (nfds_t left; (left = collect(survey, awaited));)
		poll(awaited, left, RETRY_MS);
	free(awaited);
	for (struct reactor **place = &survey->reactors; *place;) {
		if ((*place)->is_gone)
			remove_reactor(place);
		else
			place = &(*place)->next;
	}
}

void free_reactors(struct survey *survey)
{
	while (survey->reactors)
		remove_reactor(&survey->reactors);
}
