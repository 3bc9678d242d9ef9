/* The examples' error handling. */
#ifndef EXAMPLES_MUST_H
#define EXAMPLES_MUST_H

#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

static inline int must(int result)
{
	if (result < 0) {
		fprintf(stderr, "%s\n", weft_last_error());
		exit(1);
	}
	return result;
}

/* Opens two endpoints on @reactor, and returns the id by which the first knows the second. */
static inline weft_peer_id open_pair(struct weft_reactor *reactor,
				     const struct weft_endpoint_opts *opts,
				     struct weft_endpoint **sender, struct weft_endpoint **receiver)
{
	struct weft_address address;
	weft_peer_id id;

	must(weft_endpoint_open(reactor, opts, sender));
	must(weft_endpoint_open(reactor, opts, receiver));
	must(weft_endpoint_address(*receiver, &address));
	must(weft_table_insert(weft_endpoint_table(*sender), &address, &id));
	return id;
}

#endif
