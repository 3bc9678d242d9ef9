/* A build without OpenSSL. */
#include "test.h"

TEST(settings_that_need_tls_fail_the_open)
{
	static const char *const cases[] = {"encryption=required", "tls_ca=ca.pem",
					    "tls_client_ca=ca.pem", "tls_certificate=own.pem"};
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;

	check_ok(weft_reactor_open(NULL, &reactor));
	for (size_t i = 0; i < COUNT(cases); i++)
		check_refused(weft_endpoint_open(reactor, &(struct weft_endpoint_opts){cases[i]},
						 &endpoint),
			      -EINVAL, "built without OpenSSL");
	check_ok(weft_reactor_close(reactor));
}
