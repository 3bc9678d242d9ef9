/* A plain epoll loop that waits for weft and for a pipe or a terminal: each line becomes a message.
 */
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "must.h"

static int unanswered;

static void print_line(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	(void)endpoint;
	printf("message: %.*s\n", (int)view->length, (const char *)view->buffer);
	unanswered--;
}

/* Returns 0 at the end of the input. */
static int send_lines(struct weft_endpoint *sender, weft_peer_id peer)
{
	char text[WEFT_INJECT_MAX] = {0};
	ssize_t length = read(STDIN_FILENO, text, sizeof(text) - 1);

	for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n"), unanswered++) {
		struct weft_fragment *fragment;

		must(weft_fragment_take(sender, 0, strlen(line), &fragment));
		memcpy(fragment->payload, line, fragment->payload_size);
		must(weft_fragment_send(sender, fragment, peer, 0, NULL, NULL));
	}
	return length > 0;
}

static void check_sent(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	if (done->status) {
		fprintf(stderr, "%s\n", weft_strerror(done->status));
		exit(1);
	}
}

int main(void)
{
	struct weft_reactor *reactor;
	struct weft_endpoint *sender, *receiver;
	struct epoll_event event = {.events = EPOLLIN, .data.fd = STDIN_FILENO};
	int set = epoll_create1(EPOLL_CLOEXEC), reading = 1, timeout_ms;

	if (epoll_ctl(set, EPOLL_CTL_ADD, STDIN_FILENO, &event)) {
		perror("standard input");
		return 1;
	}
	must(weft_reactor_open(NULL, &reactor));
	weft_peer_id peer = open_pair(reactor, &(struct weft_endpoint_opts){.callback = check_sent},
				      &sender, &receiver);

	must(weft_handler_set(receiver, 0, print_line, NULL));
	event.data.fd = must(weft_reactor_fd(reactor));
	epoll_ctl(set, EPOLL_CTL_ADD, event.data.fd, &event);

	while (reading || unanswered) {
		/* Ask before every sleep, and make progress after it, whatever ended it. */
		must(weft_reactor_prepare_sleep(reactor, &timeout_ms));
		if (epoll_wait(set, &event, 1, timeout_ms) == 1 && event.data.fd == STDIN_FILENO) {
			reading = send_lines(sender, peer);
			if (!reading)
				epoll_ctl(set, EPOLL_CTL_DEL, STDIN_FILENO, NULL);
		}
		must(weft_reactor_progress(reactor));
	}
	must(weft_reactor_close(reactor));
	return 0;
}
