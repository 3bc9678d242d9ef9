/* Between weft's form of an IP address and the kernel's. */
#ifndef WEFT_TCP_SOCKADDR_H
#define WEFT_TCP_SOCKADDR_H

#include <netinet/in.h>

#include "tcp/net.h"

union weft_sockaddr {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Returns the size. */
socklen_t weft_inet_to_sockaddr(const struct weft_inet *inet, union weft_sockaddr *address);
/* Returns false for an address that weft cannot use. */
bool weft_inet_from_sockaddr(const struct sockaddr *address, struct weft_inet *inet);

#endif
