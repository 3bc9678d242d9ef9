/* weft, with a reactor for each side, as two processes would have. */
#include <errno.h>

#include "cost.h"
#include "node.h"

static struct node sides[2];

const char *subject_version(void)
{
	return weft_version();
}

void subject_open(void)
{
	struct weft_address address;

	for (int side = 0; side < 2; side++)
		node_open_alone(&sides[side], "transports=efa");
	for (int side = 0; side < 2; side++) {
		must(weft_endpoint_address(sides[!side].endpoint, &address));
		must(weft_table_insert(weft_endpoint_table(sides[side].endpoint), &address,
				       &sides[side].next));
	}
}

void subject_close(void)
{
	for (int side = 0; side < 2; side++)
		must(weft_reactor_close(sides[side].reactor));
}

bool subject_send(const uint64_t *word, uint64_t tag, bool inject)
{
	int err = inject ? weft_inject(sides[0].endpoint, sides[0].next, word, sizeof(*word), tag)
			 : weft_send(sides[0].endpoint, sides[0].next, word, sizeof(*word), tag,
				     NULL);

	return err != -EAGAIN && !must(err);
}

void subject_receive(uint64_t *word, uint64_t tag)
{
	must(weft_recv(sides[1].endpoint, WEFT_PEER_ANY, word, sizeof(*word), tag, 0, NULL));
}

int subject_poll(int side)
{
	struct weft_completion done[BURST_MAX];

	return must(weft_poll(sides[side].endpoint, done, BURST_MAX));
}
