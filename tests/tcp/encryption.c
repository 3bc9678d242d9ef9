/* Who is let in under each setting of TLS, and what somebody on the path sees. */
#include <netinet/in.h>
#include <openssl/ssl.h>
#include <signal.h>

#include "calls.h"
#include "tcp/wire.h"

#define TCP "transports=tcp"
#define OFF "encryption=off; "
#define REQUIRED "encryption=required; "
#define OWN(name) "tls_certificate=" name ".pem; tls_key=" name ".key; "
#define TRUSTS "tls_ca=ca.pem; "
#define MUTUAL OWN("server") "tls_client_ca=ca.pem; "
#define DIRECT "127.0.0.1:4001"
#define PSK "tls-psk"
#define CERTIFICATE "tls-certificate"
#define TEXT "the quick brown fox"

static char folder[] = "/tmp/weft-certificates-XXXXXX";
static pid_t owner;

static void remove_certificates(void)
{
	if (getpid() == owner)
		shell("rm -r %s", folder);
}

/* An authority, if it has no @issuer. */
static void issue(const char *file, const char *issuer, const char *name, const char *alternatives)
{
	char signing[256] = "";

	if (issuer)
		snprintf(signing, sizeof(signing),
			 "-CA %s.pem -CAkey %s.key -addext basicConstraints=CA:FALSE %s%s", issuer,
			 issuer, *alternatives ? "-addext subjectAltName=" : "", alternatives);
	check(shell("openssl req -x509 -newkey ed25519 -nodes -out %s.pem -keyout %s.key "
		    "-subj '/CN=%s' %s 2>/dev/null",
		    file, file, name, signing));
}

/* Makes them once, and has the tests run in their folder. */
static void need_certificates(void)
{
	if (owner)
		return;
	owner = getpid();
	check(mkdtemp(folder) && !chdir(folder) && !atexit(remove_certificates));
	issue("ca", NULL, "authority", "");
	issue("rogue-ca", NULL, "authority", "");
	issue("server", "ca", "unused", "DNS:localhost,IP:127.0.0.1");
	issue("elsewhere", "ca", "localhost", "DNS:elsewhere.invalid");
	issue("rogue", "rogue-ca", "alice", "DNS:localhost,IP:127.0.0.1");
	issue("alice", "ca", "alice", "");
	issue("service", "ca", "unused", "URI:spiffe://test/service");
	issue("namesake", "ca", "localhost", "URI:spiffe://test/namesake");
	issue("odd", "ca", "a\033[2Jb", "");
	check(shell("openssl req -x509 -newkey ed25519 -nodes -out branch.pem -keyout branch.key "
		    "-subj /CN=branch -CA ca.pem -CAkey ca.key 2>/dev/null"));
	issue("leaf", "branch", "unused", "DNS:localhost,IP:127.0.0.1");
	check(shell("cat server.pem server.key >both.pem; "
		    "openssl pkey -in server.key -aes128 -passout pass:word -out locked.key"));
}

/* Rank 0 calls rank 1. */
struct meeting {
	const char *caller, *listener; /* Their settings. */
	const char *name;              /* NULL is by address. */
	const char *encryption;
	const char *caller_name; /* As the listener finds it in a certificate. */
	int status;
	const char *reason, *logged; /* For a refusal: what each side says. */
	const char *key;             /* The caller's, if it is not KEY. */
	bool keyless;
};

static char admitted[256];

static int note_caller(struct weft_endpoint *endpoint, const struct weft_caller_info *caller,
		       void *context)
{
	(void)endpoint, (void)context;
	snprintf(admitted, sizeof(admitted), "%s", caller->certificate_name);
	return 0;
}

/* Returns the address of rank 1's new endpoint. */
static struct weft_address reopen(struct rank *me, const char *caller, const char *listener)
{
	struct weft_endpoint_opts opts = {me->id ? listener : caller, .on_caller = note_caller};

	close_endpoint(me, 0);
	check_ok(weft_endpoint_open(me->reactor, &opts, &me->endpoint));
	me->table = weft_endpoint_table(me->endpoint);
	me->log[0] = '\0';
	if (me->id)
		check_ok(weft_endpoint_address(me->endpoint,
					       (struct weft_address *)address_of(me, 1)));
	barrier(me);
	return *address_of(me, 1);
}

static void check_encryption(struct rank *me, weft_peer_id peer, const char *wanted,
			     const char *name)
{
	struct weft_peer_info info = info_of(me, peer);

	check_text(info.encryption ? info.encryption : "none", wanted ? wanted : "none");
	check_text(info.cipher ? info.cipher : "none", wanted ? "TLS_AES_128_GCM_SHA256" : "none");
	check_text(info.certificate_name, name ? name : "");
}

static void call(struct rank *me, const struct meeting *meeting, struct weft_address address)
{
	const char *key = meeting->keyless ? NULL : meeting->key ? meeting->key : KEY;
	weft_peer_id peer =
		meeting->name ? add_name(me, meeting->name, key) : add_address(me, address);
	bool certified = meeting->encryption && !strcmp(meeting->encryption, CERTIFICATE);
	int status = deliver(me, peer, TEXT);

	check_mentions(info_of(me, peer).reasons, meeting->reason ? meeting->reason : "");
	check_equal(status, meeting->status);
	if (!status)
		check_encryption(me, peer, meeting->encryption, certified ? "localhost" : "");
}

static void be_called(struct rank *me, const struct meeting *meeting)
{
	if (!meeting->status) {
		check_encryption(me, expect_text(me, TEXT), meeting->encryption,
				 meeting->caller_name);
		check_text(admitted, meeting->caller_name ? meeting->caller_name : "");
		return;
	}
	while (!stats_of(me).refused_callers)
		pump(me, 1);
	check_mentions(me->log, "refused 127.0.0.1:");
	check_mentions(me->log, meeting->logged);
	check(!stats_of(me).implicit_peers);
}

/* What passed the relay in the clear is exactly what was not to be encrypted. */
static void check_wire(const struct meeting *meeting, const struct weft_address *address)
{
	bool clear = !meeting->status && !meeting->encryption;

	check_equal(relay_connections(), 1);
	check_equal(relay_saw(KEY, strlen(KEY)), clear && meeting->name && !meeting->keyless);
	check_equal(relay_saw(address->bytes + 10, 16), clear);
	check_equal(relay_saw(TEXT, strlen(TEXT)), clear);
	if (meeting->name && strstr(meeting->name, "localhost") && meeting->encryption)
		check(relay_saw("localhost", strlen("localhost")));
}

static void meet(struct rank *me, const struct meeting *meetings, size_t count)
{
	for (const struct meeting *meeting = meetings; meeting < meetings + count; meeting++) {
		struct weft_address address = reopen(me, meeting->caller, meeting->listener);
		bool relayed = !meeting->name || strstr(meeting->name, ":5000");

		listen_with(me, meeting->keyless ? NULL : KEY);
		if (!me->id && relayed)
			relay_start((struct relay_plan){
				{meeting->name ? PORT_OF(1) : port_in(&address)}});
		me->id ? be_called(me, meeting) : call(me, meeting, through_relay(address));
		barrier(me);
		if (me->id || !relayed)
			continue;
		relay_stop();
		check_wire(meeting, &address);
	}
}

#define MEETINGS_TEST(name, ...)                                                                   \
	static void name##_body(struct rank *me)                                                   \
	{                                                                                          \
		static const struct meeting meetings[] = {__VA_ARGS__};                            \
                                                                                                   \
		meet(me, meetings, COUNT(meetings));                                               \
	}                                                                                          \
	TEST(name)                                                                                 \
	{                                                                                          \
		need_certificates();                                                               \
		make_common_host();                                                                \
		run_ranks(name##_body, (struct plan){.settings = TCP, .strangers = 3});            \
	}

/* clang-format off */

MEETINGS_TEST(auto_encrypts_a_name_unless_it_is_sure_to_stay_on_the_host,
	{"", "", DIRECT},
	{"", "", RELAY_NAME, PSK},
	{"", "", RELAY_NAME, PSK, .keyless = true},
	{"", OWN("server"), RELAY_NAME, PSK},
	{"", "", NULL},
	{OFF, "", RELAY_NAME},
	{"", OFF, RELAY_NAME, .reason = "not encrypted"})

MEETINGS_TEST(required_on_either_side_shows_no_key_secret_or_data,
	{REQUIRED, REQUIRED, RELAY_NAME, PSK},
	{REQUIRED, REQUIRED, NULL, PSK},
	{REQUIRED, "", DIRECT, PSK},
	{REQUIRED, "", NULL, PSK},
	{"", REQUIRED, DIRECT, PSK},
	{"", REQUIRED, NULL, PSK})

#define NO_TLS .status = -EPROTONOSUPPORT
#define THEY_REQUIRE "it requires encryption, and we have encryption=off"
#define WE_REQUIRE "we require encryption, and it cannot encrypt"

MEETINGS_TEST(required_refuses_a_peer_that_cannot_encrypt_and_both_say_why,
	{REQUIRED, OFF, RELAY_NAME, NO_TLS, WE_REQUIRE, THEY_REQUIRE},
	{REQUIRED, OFF, NULL, NO_TLS, WE_REQUIRE, THEY_REQUIRE},
	{OFF, REQUIRED, RELAY_NAME, NO_TLS, THEY_REQUIRE, WE_REQUIRE},
	{OFF, REQUIRED, NULL, NO_TLS, THEY_REQUIRE, WE_REQUIRE})

#define REJECTED .status = -EKEYREJECTED

MEETINGS_TEST(a_wrong_key_is_refused_inside_tls_too,
	{"", "", RELAY_NAME, REJECTED, "it refused the key", "neither the key", "guess"},
	{REQUIRED, OWN("server"), DIRECT, REJECTED, "it refused the key", "neither the key", "guess"},
	{TRUSTS, OWN("server"), DIRECT, REJECTED, "it refused the key", "not have the key", "guess"})

MEETINGS_TEST(a_caller_with_an_authority_checks_the_listeners_certificate,
	{TRUSTS, OWN("server"), "localhost:5000", CERTIFICATE},
	{TRUSTS, OWN("server"), NULL, PSK},
	{TRUSTS OWN("alice"), OWN("server"), NULL, CERTIFICATE},
	{TRUSTS OWN("alice"), OWN("elsewhere"), NULL, REJECTED, "IP address mismatch", "alert"},
	{TRUSTS OWN("alice"), "", NULL, REJECTED, "it has no certificate", "tls_certificate is not set"},
	{TRUSTS, "tls_certificate=both.pem", DIRECT, CERTIFICATE},
	{TRUSTS, OWN("elsewhere"), "localhost:5000", REJECTED, "name mismatch", "alert"},
	{TRUSTS, OWN("namesake"), "localhost:5000", REJECTED, "name mismatch", "alert"},
	{TRUSTS, OWN("elsewhere"), RELAY_NAME, REJECTED, "IP address mismatch", "alert"},
	{TRUSTS, OWN("rogue"), RELAY_NAME, REJECTED, "its certificate is refused", "alert"},
	{TRUSTS, "", RELAY_NAME, REJECTED, "it has no certificate", "tls_certificate is not set"},
	{TRUSTS, OFF, RELAY_NAME, NO_TLS, WE_REQUIRE, THEY_REQUIRE})

MEETINGS_TEST(a_listener_learns_the_name_in_a_callers_certificate,
	{TRUSTS OWN("alice"), MUTUAL, RELAY_NAME, CERTIFICATE, "alice"},
	{TRUSTS OWN("alice"), MUTUAL, NULL, CERTIFICATE, "alice"},
	{TRUSTS OWN("service"), MUTUAL, DIRECT, CERTIFICATE, "spiffe://test/service", .keyless = true},
	{TRUSTS OWN("odd"), MUTUAL, DIRECT, CERTIFICATE, "a\\x1b[2Jb"},
	{TRUSTS OWN("alice"), OWN("server"), DIRECT, CERTIFICATE, ""})

#define BRANCH OWN("leaf") "tls_ca=branch.pem; tls_client_ca=branch.pem; "

MEETINGS_TEST(an_intermediate_authority_is_trusted_without_its_root,
	{BRANCH, BRANCH, DIRECT, CERTIFICATE, "localhost"},
	{BRANCH, OWN("server"), DIRECT, REJECTED, "its certificate is refused", "alert"})

MEETINGS_TEST(no_key_or_secret_gets_round_a_demand_for_certificates,
	{"", MUTUAL, RELAY_NAME, REJECTED, "it demands a certificate", "offers no certificate"},
	{"", MUTUAL, NULL, REJECTED, "it demands a certificate", "offers no certificate"},
	{TRUSTS, MUTUAL, NULL, REJECTED, "it demands a certificate", "offers no certificate"},
	{TRUSTS, MUTUAL, RELAY_NAME, REJECTED, "refused our certificate", "did not return a certificate"},
	{TRUSTS OWN("rogue"), MUTUAL, NULL, REJECTED, "refused our certificate", "its certificate is refused"},
	{OFF, MUTUAL, NULL, NO_TLS, THEY_REQUIRE, WE_REQUIRE})

/* clang-format on */

/* Makes the greeting that of a listener which knows nothing of TLS. */
static void strip_offers(struct passage *passage)
{
	struct weft_tcp_hello greeting;

	if (passage->to_listener || passage->offset)
		return;
	check_equal(passage->size, sizeof(greeting));
	memcpy(&greeting, passage->bytes, sizeof(greeting));
	greeting.version = WEFT_TCP_VERSION;
	greeting.offers = 0;
	memcpy(passage->bytes, &greeting, sizeof(greeting));
}

static bool strip_after_the_first(struct passage *passage)
{
	if (passage->connection)
		strip_offers(passage);
	return true;
}

static bool break_tls_and_then_strip(struct passage *passage)
{
	strip_after_the_first(passage);
	return passage->connection || passage->to_listener || !passage->offset;
}

static bool strip_always(struct passage *passage)
{
	strip_offers(passage);
	return true;
}

CALLS_TEST(a_failed_tls_handshake_never_falls_back_to_the_clear, .settings = TCP)
{
	listen_with(me, KEY);
	if (me->id)
		return;
	relay_start((struct relay_plan){{PORT_OF(1)}, .tamper = break_tls_and_then_strip});
	check_equal(deliver(me, add_name(me, RELAY_NAME, KEY), TEXT), -EPROTONOSUPPORT);
	relay_stop();
	check(relay_connections() == 2 && !relay_saw(KEY, strlen(KEY)));
}

CALLS_TEST(a_peer_that_was_encrypted_is_not_reconnected_in_the_clear, .settings = TCP)
{
	listen_with(me, KEY);
	if (me->id)
		return;
	weft_peer_id server = add_name(me, RELAY_NAME, KEY);

	relay_start((struct relay_plan){{PORT_OF(1)}, .tamper = strip_after_the_first});
	check_ok(deliver(me, server, TEXT));
	check_ok(weft_peer_drop(me->endpoint, server));
	check_equal(deliver(me, server, TEXT), -EPROTONOSUPPORT);
	check_mentions(info_of(me, server).reasons, "it offered TLS before, and now does not");
	relay_stop();
	check(!relay_saw(address_of(me, 1)->bytes + 10, 16));
}

CALLS_TEST(a_listener_that_requires_tls_refuses_the_right_key_in_the_clear, .settings = TCP)
{
	reopen(me, "", REQUIRED);
	listen_with(me, KEY);
	if (me->id) {
		be_called(me, &(struct meeting){NO_TLS, .logged = WE_REQUIRE});
		return;
	}
	relay_start((struct relay_plan){{PORT_OF(1)}, .tamper = strip_always});
	check_equal(deliver(me, add_name(me, RELAY_NAME, KEY), TEXT), -EKEYREJECTED);
	relay_stop();
}

CALLS_TEST(either_of_a_listeners_keys_is_a_psk_until_it_is_replaced, .settings = TCP "; " REQUIRED)
{
	static const struct {
		const char *first, *second, *presented;
		int status;
	} cases[] = {
		{"old", "new", "old"}, {"old", "new", "new"}, {"new", NULL, "old", -EKEYREJECTED}};

	for (size_t i = 0; i < COUNT(cases); i++) {
		struct weft_listener *listener;

		reopen(me, "", "");
		if (me->id) {
			check(weft_listener_open(
				      me->endpoint,
				      &(struct weft_listener_opts){.name = DIRECT, .key = "old"},
				      &listener) > 0);
			check_ok(weft_listener_set_keys(listener, cases[i].first, cases[i].second));
		}
		barrier(me);
		if (!me->id)
			check_equal(deliver(me, add_name(me, DIRECT, cases[i].presented), TEXT),
				    cases[i].status);
		barrier(me);
	}
}

static bool flip_a_late_bit(struct passage *passage)
{
	if (passage->to_listener && 8 * KIB - passage->offset < passage->size)
		passage->bytes[8 * KIB - passage->offset] ^= 1;
	return true;
}

CALLS_TEST(a_changed_byte_ends_the_link_and_is_not_delivered, .settings = TCP)
{
	static char text[16 * KIB];

	listen_with(me, KEY);
	if (!me->id) {
		relay_start((struct relay_plan){{PORT_OF(1)}, .tamper = flip_a_late_bit});
		check(deliver(me, add_name(me, RELAY_NAME, KEY),
			      memset(text, 'x', sizeof(text) - 1)));
		relay_stop();
	}
	barrier(me);
	check(!stats_of(me).unexpected_messages);
}

/* Asks for the address with the right key, as a program with a TLS of its own might. */
static bool is_answered_with(uint8_t fragment_length)
{
	struct sockaddr_in place = {AF_INET, htons(PORT_OF(1)), {htonl(INADDR_LOOPBACK)}};
	struct weft_tcp_hello hello = {WEFT_TCP_MAGIC, WEFT_TCP_VERSION, WEFT_TCP_STARTTLS, 1,
				       .by_certificate = 1},
			      heard;
	SSL_CTX *context = SSL_CTX_new(TLS_client_method());
	SSL *ssl = SSL_new(context);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	check_ok(connect(fd, (struct sockaddr *)&place, sizeof(place)));
	check_equal(recv(fd, &heard, sizeof(heard), MSG_WAITALL), sizeof(heard));
	check_equal(send(fd, &hello, sizeof(hello), 0), sizeof(hello));
	check(SSL_set_tlsext_max_fragment_length(ssl, fragment_length) && SSL_set_fd(ssl, fd));
	hello.kind = WEFT_TCP_ASK;
	memcpy(hello.body, KEY, sizeof(KEY));
	bool answered = SSL_connect(ssl) > 0 && SSL_write(ssl, &hello, sizeof(hello)) > 0 &&
			SSL_read(ssl, &heard, sizeof(heard)) > 0 && heard.kind == WEFT_TCP_ADDRESS;

	SSL_free(ssl);
	SSL_CTX_free(context);
	close(fd);
	return answered;
}

static void ask_for_short_records(struct rank *me)
{
	reopen(me, "", OWN("server"));
	listen_with(me, KEY);
	if (!me->id) {
		signal(SIGPIPE, SIG_IGN);
		check(is_answered_with(TLSEXT_max_fragment_length_DISABLED));
		check(!is_answered_with(TLSEXT_max_fragment_length_512));
	}
	barrier(me);
	if (me->id)
		check_mentions(me->log, "it asks for short records");
}

TEST(a_caller_that_asks_for_short_records_is_refused)
{
	need_certificates();
	make_common_host();
	run_ranks(ask_for_short_records, (struct plan){.settings = TCP, .strangers = 3});
}

static void configure_padding(struct rank *me)
{
	(void)me;
	check_ok(setenv("OPENSSL_CONF", "padding.cnf", 1));
}

static void send_little(struct rank *me)
{
	listen_with(me, KEY);
	if (me->id)
		return;
	relay_start((struct relay_plan){{PORT_OF(1)}});
	check_ok(deliver(me, add_name(me, RELAY_NAME, KEY), TEXT));
	relay_stop();
	check_equal(relay_busy_connections(4 * KIB), 0);
}

/* OpenSSL reads that file once, so this comes before any test that uses it outside a rank. */
TEST(the_hosts_configuration_of_openssl_does_not_pad_records)
{
	need_certificates();
	make_common_host();
	check(shell("printf 'openssl_conf=a\\n[a]\\nssl_conf=b\\n[b]\\nsystem_default=c\\n"
		    "[c]\\nRecordPadding=4096\\n' >padding.cnf"));
	run_ranks(send_little,
		  (struct plan){.settings = TCP, .strangers = 3, .before_open = configure_padding});
}

static void reconnect_and_stripe(struct rank *me, const char *caller, const char *listener,
				 const char *encryption)
{
	struct weft_address address = reopen(me, caller, listener);
	weft_peer_id server = add_name(me, "localhost:5000", KEY);
	char *data = patterned(MIB, 12);

	listen_with(me, KEY);
	if (!me->id) {
		relay_start((struct relay_plan){{PORT_OF(1)}});
		check_ok(deliver(me, server, TEXT));
		check_ok(weft_peer_drop(me->endpoint, server));
	}
	move_bulk(me, server);
	if (!me->id)
		check_text(info_of(me, server).encryption, encryption);
	barrier(me);
	if (!me->id) {
		relay_stop();
		check_equal(relay_busy_connections(256 * KIB), 3);
		check(!relay_saw(address.bytes + 10, 16));
		check(!relay_saw(data + KIB, 32) && !relay_saw(data + MIB - KIB, 32));
	}
	free(data);
}

static void reconnect_and_stripe_both_ways(struct rank *me)
{
	reconnect_and_stripe(me, "", "", PSK);
	reconnect_and_stripe(me, TRUSTS OWN("alice"), MUTUAL, CERTIFICATE);
}

TEST(reconnections_and_stripes_are_encrypted_as_the_first_connection_was)
{
	need_certificates();
	make_common_host();
	run_ranks(reconnect_and_stripe_both_ways,
		  (struct plan){.settings = TCP "; tcp_stripes=2", .strangers = 3});
}

static bool hide_the_demand(struct passage *passage)
{
	if (!passage->to_listener && !passage->offset)
		passage->bytes[offsetof(struct weft_tcp_hello, offers)] &=
			(uint8_t)~WEFT_TCP_DEMANDS_CERTIFICATE;
	return true;
}

static void stripe_by_address(struct rank *me)
{
	struct weft_address address = reopen(me, TRUSTS OWN("alice"), MUTUAL);
	weft_peer_id server = me->id ? WEFT_PEER_ANY : add_address(me, through_relay(address));

	if (!me->id)
		relay_start((struct relay_plan){{port_in(&address)}, .tamper = hide_the_demand});
	move_bulk(me, server);
	barrier(me);
	if (me->id)
		return;
	check_encryption(me, server, CERTIFICATE, "localhost");
	relay_stop();
	check_equal(relay_busy_connections(256 * KIB), 3);
}

TEST(no_greeting_makes_a_caller_take_the_secret_for_a_certificate)
{
	need_certificates();
	make_common_host();
	run_ranks(stripe_by_address,
		  (struct plan){.settings = TCP "; tcp_stripes=2", .strangers = 3});
}

RANKS_TEST(auto_encrypts_a_name_on_another_host, .strangers = 3, .before_open = two_hosts)
{
	if (me->id)
		check_equal(weft_endpoint_listen(me->endpoint, "10.7.0.2:4001", KEY, 0), 4001);
	barrier(me);
	weft_peer_id peer = me->id ? expect_text(me, TEXT) : add_name(me, "10.7.0.2:4001", KEY);

	if (!me->id)
		check_ok(deliver(me, peer, TEXT));
	check_encryption(me, peer, PSK, "");
}

TEST(bad_files_and_settings_that_contradict_fail_the_open)
{
	static const char *const cases[][2] = {
		{"tls_certificate=nosuch.pem; tls_key=server.key", "\"nosuch.pem\": No such file"},
		{"tls_certificate=server.key", "tls_certificate: cannot read a PEM certificate"},
		{"tls_certificate=server.pem", "tls_key: cannot read a PEM private key"},
		{"tls_certificate=server.pem; tls_key=locked.key", "with no passphrase"},
		{"tls_certificate=server.pem; tls_key=alice.key", "is not the key of"},
		{"tls_ca=nosuch.pem", "tls_ca: cannot read"},
		{"tls_ca=/dev/null", "tls_ca: cannot read"},
		{OWN("server") "tls_client_ca=ca.key", "tls_client_ca: cannot read"},
		{"tls_key=server.key", "tls_key needs tls_certificate"},
		{"tls_client_ca=ca.pem", "tls_client_ca needs tls_certificate"},
		{OFF TRUSTS, "tls_ca needs TLS, and we have encryption=off"},
		{"encryption=on", "one of off, auto, required"},
	};
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;

	need_certificates();
	check_ok(weft_reactor_open(NULL, &reactor));
	for (size_t i = 0; i < COUNT(cases); i++)
		check_refused(weft_endpoint_open(reactor, &(struct weft_endpoint_opts){cases[i][0]},
						 &endpoint),
			      -EINVAL, cases[i][1]);
	check_ok(weft_reactor_close(reactor));
}

CALLS_TEST(required_leaves_efa_out_and_still_uses_shm, .settings = REQUIRED "transports=auto")
{
	struct weft_transport_info efa;

	check_ok(weft_transport_query(me->endpoint, 2, &efa));
	check_mentions(efa.refusal, "with encryption=required the transports setting must name it");
	listen_with(me, KEY);
	weft_peer_id peer = me->id ? expect_text(me, TEXT) : add_name(me, DIRECT, KEY);

	if (!me->id)
		check_ok(deliver(me, peer, TEXT));
	check_text(info_of(me, peer).transport, "shm");
	check_encryption(me, peer, NULL, "");
}
