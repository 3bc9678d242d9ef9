/* Prints its endpoint's address, and answers callers for a minute. */
#include <stdio.h>
#include <weft.h>

int main(void)
{
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_address address;
	char text[WEFT_ADDRESS_TEXT_SIZE];

	if (weft_reactor_open(NULL, &reactor) || weft_endpoint_open(reactor, NULL, &endpoint) ||
	    weft_endpoint_address(endpoint, &address) || weft_address_format(&address, text))
		return 1;
	puts(text);
	fflush(stdout);
	return weft_recv_wait(endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, 60000, NULL) != 0;
}
