/* What ev_server and ev_client agree on. */
#ifndef EXAMPLES_EV_SERVICE_H
#define EXAMPLES_EV_SERVICE_H

#define REQUEST_MAX (1 << 20)

enum {
	TAG_REQUEST,
	TAG_ANSWER,
	TAG_REFUSED
};

#endif
