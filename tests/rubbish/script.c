#include "script.h"

#include "victim.h"

struct play play;
struct seed *seeds;

void *padded(const void *from, size_t length)
{
	static _Alignas(8) uint8_t bytes[STEP_SIZE_MAX];

	memset(bytes, 0, STEP_BYTES);
	return memcpy(bytes, from, length);
}

void stamp(void *field, const void *value, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)field)[i] ^= ((const uint8_t *)value)[i];
}

void script_begin(const struct wire *wire, unsigned options)
{
	/* With the pid in it, because it names a socket. */
	uint64_t identity = (uint64_t)getpid() << 8;

	play = (struct play){wire,
			     options,
			     options & HIGH_IDENTITY ? ~identity : identity,
			     .address = {{1}},
			     .steps[0].arg = (uint8_t)options,
			     .count = 1};
	memcpy(play.address.bytes + ADDRESS_IDENTITY, &play.identity, sizeof(play.identity));
	fence_allow(NULL, 0);
	wire->open(&play.address);
	seal_address(&play.address);
	victim_open();
}

static void put(const struct step *step)
{
	struct weft_header header = {step->tag, step->imm, step->size, step->token,
				     step->verb == FRAME ? WEFT_WIRE_RMA : (uint16_t)step->flags};

	play.wire->put(&header, padded(step->payload, sizeof(step->payload)));
}

static void run(struct step step)
{
	step.size %= STEP_SIZE_MAX + 1;
	if (step.verb >= WIRE_VERBS)
		play.wire->act(&step);
	else if (step.verb >= FRAME)
		put(&step);
	else
		victim_act(&step);
	if (!(step.hurried & 1))
		victim_turn();
}

void script_add(struct step step)
{
	if (play.count < STEPS_MAX)
		play.steps[play.count++] = step;
	run(step);
}

void script_add_bytes(unsigned verb, unsigned arg, size_t size, const void *from, size_t length)
{
	struct step step = {(uint8_t)verb, (uint8_t)arg, .size = (uint32_t)size};

	check(length <= sizeof(step.bytes));
	memcpy(step.bytes, from, length);
	script_add(step);
}

void add_request(uint64_t key, uint64_t address, struct weft_request request, size_t data_size)
{
	struct step step = {FRAME, .size = (uint32_t)(sizeof(request) + data_size), .tag = key,
			    .imm = address};

	memset(step.payload, REQUEST_DATA, sizeof(step.payload));
	memcpy(step.payload, &request, sizeof(request));
	script_add(step);
}

void add_reply(uint64_t token, struct weft_reply reply, const void *data, size_t data_size)
{
	struct step step = {FRAME, .size = (uint32_t)(sizeof(reply) + data_size), .tag = token};

	reply.kind = WEFT_RMA_REPLY;
	memcpy(step.payload, &reply, sizeof(reply));
	if (data)
		memcpy(step.payload + sizeof(reply), data, data_size);
	script_add(step);
}

void script_end(void)
{
	victim_check_health();
	play.wire->close();
	victim_close();
}

void script_play(const struct wire *wire, unsigned verbs, bool joined, const uint8_t *bytes,
		 size_t size)
{
	struct step step;

	if (size < sizeof(step))
		return;
	script_begin(wire, bytes[offsetof(struct step, arg)]);
	if (joined)
		wire->join();
	for (size_t i = 1; i < weft_min(size / sizeof(step), STEPS_MAX); i++) {
		memcpy(&step, bytes + i * sizeof(step), sizeof(step));
		step.verb %= verbs;
		run(step);
	}
	script_end();
}

void seed_run(const struct seed *seed, void (*then)(const struct seed *seed))
{
	static const struct wire *const wires[] = {
		&shm_wire,
		&tcp_wire,
#ifdef HAVE_EFA
		&efa_wire,
#endif
	};

	for (size_t i = 0; i < COUNT(wires); i++) {
		if (seed->wire && seed->wire != wires[i])
			continue;
		script_begin(wires[i], seed->options);
		seed->write();
		script_end();
		if (then)
			then(seed);
	}
}
