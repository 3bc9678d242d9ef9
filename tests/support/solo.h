/* One endpoint in the test's own process, with its own address inserted. */
#ifndef TESTS_SOLO_H
#define TESTS_SOLO_H

#include "ranks.h"

static inline struct rank solo_open(const struct weft_reactor_opts *reactor,
				    const struct weft_endpoint_opts *endpoint)
{
	struct rank me = {0};
	struct weft_address own;

	check_ok(weft_reactor_open(reactor, &me.reactor));
	check_ok(weft_endpoint_open(me.reactor, endpoint, &me.endpoint));
	check_ok(weft_endpoint_address(me.endpoint, &own));
	me.table = weft_endpoint_table(me.endpoint);
	check_ok(weft_table_insert(me.table, &own, &me.other));
	return me;
}

#endif
