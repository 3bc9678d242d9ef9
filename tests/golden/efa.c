/*
 * EFA packets of version 2, given to a live endpoint on the device of tests/rubbish. If these
 * bytes must change, so must the version.
 */
#include "../rubbish/efa_device.h"
#include "../rubbish/victim.h"
#include "hex.h"

#define TAG " 0807060504030201 "
#define TEXT " 77617270 "
#define WORD(low) " " low "00000000000000 "
/* The receiver's name for the link, a sequence number, an acknowledgement, flags and a kind. */
#define HEAD(sequence, flags, kind) ANY8 sequence "00 0000 " flags " " kind " 00"
/* A magic number, a version, a queue pair, a GID, an identity, a link and a serial. */
#define HELLO "77656674 0200 0200" ZERO8 ZERO8 WORD("07") WORD("09") WORD("01")
#define NO_VALIDITY_ONE_RAIL ZERO8 ZERO8 WORD("01") ZERO8
/* A GID, a queue pair, a key and a rate. */
#define RAIL ZERO8 ZERO8 WORD("02") ZERO8

static void deliver_with_zeros(const char *text, size_t zeros)
{
	struct bytes packet = hex(text);

	memcpy(packet.at, &fake_device.last.link, 8);
	device_deliver(padded(packet.at, packet.size), packet.size + zeros, IMPOSTOR_QPN);
	victim_turn();
}

static void deliver(const char *text)
{
	deliver_with_zeros(text, 0);
}

static void join(void)
{
	struct bytes hello = hex(ZERO8 ZERO8 HELLO ZERO8 ZERO8 NO_VALIDITY_ONE_RAIL ANY8 ANY8 RAIL);

	script_begin(&efa_wire, STRANGER | NO_SINGLE_COPY);
	memcpy(hello.at + 112, victim.address.bytes + ADDRESS_SECRET, 16);
	device_deliver(hello.at, hello.size, IMPOSTOR_QPN);
	victim_turn();
	check_bytes(&fake_device.last, WORD("09") "0000 0000 0000 01 00  77656674 0200 0100");
	check_ok(
		memcmp((char *)&fake_device.last + 40, victim.address.bytes + ADDRESS_IDENTITY, 8));
	deliver(HEAD("00", "0000", "04"));
	check_equal(victim.arrivals, 1);
}

static struct weft_completion received;

static void keep(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	received = *done;
}

static void receive(void *buffer, size_t size)
{
	struct weft_msg msg = {&(struct iovec){buffer, size}, 1, victim.peer, 0x0102030405060708,
			       .callback = keep};

	received = (struct weft_completion){0};
	check_ok(weft_recvmsg(victim.endpoint, &msg));
}

TEST(golden_packets_of_whole_messages_are_understood)
{
	char text[2][4] = {0}, parts[8192 + 4] = {0};

	join();
	receive(text[0], 4);
	deliver(HEAD("00", "0000", "05") TAG TEXT);
	check_equal(received.length, 4);
	check_bytes(text[0], TEXT);

	receive(text[1], 4);
	deliver(HEAD("01", "0400", "06") TAG WORD("2a") WORD("04") ZERO8 TEXT);
	check_equal(received.imm, 42);
	check_bytes(text[1], TEXT);

	/* A first part, and the next one, which overtakes it. */
	receive(parts, sizeof(parts));
	deliver(HEAD("03", "0000", "08") TAG ZERO8 "0420000000000000" ZERO8 TEXT);
	deliver_with_zeros(HEAD("02", "0000", "07") TAG ZERO8 "0420000000000000" ZERO8, 8192);
	check_equal(received.length, sizeof(parts));
	check_bytes(parts + 8192, TEXT);
	script_end();
}

TEST(golden_packets_of_an_rts_its_withdrawal_and_a_bye_are_understood)
{
	struct weft_completion found;

	join();
	struct weft_msg any = {.peer = victim.peer, .tag = 0x0102030405060708};

	deliver(HEAD("00", "0000", "09") TAG ZERO8 "0000100000000000" WORD("05"));
	check_ok(weft_peek(victim.endpoint, &any, &found, NULL));
	check_equal(found.full_length, MIB);
	deliver(HEAD("01", "0000", "0d") ZERO8 ZERO8 ZERO8 WORD("05"));
	check_equal(weft_peek(victim.endpoint, &any, &found, NULL), -ENOMSG);

	deliver(HEAD("02", "0000", "02") HELLO WORD("6c")
			ZERO8 NO_VALIDITY_ONE_RAIL ZERO8 ZERO8 RAIL);
	check_equal(victim.lost, -ESHUTDOWN);
	script_end();
}
