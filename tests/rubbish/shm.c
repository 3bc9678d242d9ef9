/* The impostor on shared memory. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/un.h>

#include "shm.h"

#define SOCKETS 2
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

static struct {
	int listener, sockets[SOCKETS], files[FILES];
	struct weft_shm_segment *out, *in;
	struct weft_shm_commons *commons; /* The victim's. */
	uint32_t cells, returns, data, cells_read, data_read;
} me;

static socklen_t name_for(const struct weft_address *address, struct sockaddr_un *name)
{
	uint64_t identity;

	memcpy(&identity, address->bytes + ADDRESS_IDENTITY, sizeof(identity));
	*name = (struct sockaddr_un){AF_UNIX};
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1) +
	       (socklen_t)sprintf(name->sun_path + 1, "weft2-%016" PRIx64, identity);
}

static int make_file(size_t size, int seals)
{
	int fd = memfd_create("impostor", MFD_ALLOW_SEALING);

	check_ok(ftruncate(fd, (off_t)size));
	check_ok(fcntl(fd, F_ADD_SEALS, seals));
	return fd;
}

static void *map(int fd, size_t size)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	check(start != MAP_FAILED);
	return start;
}

static void open_listener(struct weft_address *address)
{
	struct sockaddr_un name;
	socklen_t size = name_for(address, &name);
	int ends[2];

	check_ok(pipe2(ends, O_NONBLOCK));
	close(ends[0]);
	me = (typeof(me)){
		socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0),
		{-1, -1},
		{-1, make_file(sizeof(*me.out), SEALS), make_file(sizeof(*me.commons), SEALS),
		 eventfd(0, EFD_NONBLOCK), make_file(HEAP_SIZE, F_SEAL_SHRINK),
		 make_file(sizeof(*me.out), 0), make_file(sizeof(*me.out), SEALS | F_SEAL_WRITE),
		 ends[1]},
	};
	me.out = map(me.files[SEGMENT], sizeof(*me.out));
	memset(arena, 0, sizeof(arena));
	check_ok(bind(me.listener, (struct sockaddr *)&name, size));
	check_ok(listen(me.listener, 64));
	fence_allow(&name, size);
	address->bytes[ADDRESS_FLAGS] = 1 << 0;
}

static void replace(int *slot, int fd)
{
	if (*slot >= 0)
		close(*slot);
	*slot = fd;
}

struct weft_shm_segment *victims_segment(void)
{
	return me.in;
}

void forget_victim(void)
{
	if (me.in)
		munmap(me.in, sizeof(*me.in));
	if (me.commons)
		munmap(me.commons, sizeof(*me.commons));
	me.in = NULL;
	me.commons = NULL;
	me.returns = me.cells_read = me.data_read = 0;
}

static bool hear_on(int fd)
{
	struct weft_shm_packet packet;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))] = {0};
	struct msghdr message = {.msg_iov = &(struct iovec){&packet, sizeof(packet)},
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = sizeof(control)};
	int fds[2];

	if (fd < 0 || recvmsg(fd, &message, MSG_DONTWAIT) <= 0)
		return false;
	if (!message.msg_controllen)
		return true;
	struct cmsghdr *header = (struct cmsghdr *)control;
	size_t count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);

	memcpy(fds, CMSG_DATA(header), sizeof(fds));
	if (packet.kind == WEFT_SHM_HELLO || packet.kind == WEFT_SHM_SEGMENT) {
		forget_victim();
		me.in = map(fds[0], sizeof(*me.in));
	} else if (packet.kind == WEFT_SHM_BELL && !me.commons) {
		me.commons = map(fds[0], sizeof(*me.commons));
	}
	while (count--)
		close(fds[count]);
	return true;
}

static void hear(void)
{
	for (int i = 0; i < SOCKETS; i++)
		while (hear_on(me.sockets[i]))
			continue;
}

static void send_packet(int fd, const struct step *step)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(4 * sizeof(int))] = {0};
	struct cmsghdr *header = (struct cmsghdr *)control;
	struct packet packet;
	size_t count = 0;

	memcpy(&packet, step->bytes, sizeof(packet));
	stamp(&packet.hello.from, &play.identity, 8);
	stamp(&packet.hello.to, victim.address.bytes + ADDRESS_IDENTITY, 8);
	for (; count < COUNT(packet.files) && packet.files[count] % FILES; count++)
		memcpy(CMSG_DATA(header) + count * sizeof(int),
		       &me.files[packet.files[count] % FILES], sizeof(int));
	*header = (struct cmsghdr){CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
	struct iovec bytes = {&packet, weft_min(step->size, sizeof(packet))};
	struct msghdr message = {NULL, 0,       &bytes,
				 1,    control, count ? CMSG_SPACE(count * sizeof(int)) : 0};

	sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void call(int *slot)
{
	struct sockaddr_un name;
	socklen_t size = name_for(&victim.address, &name);

	if (victim.closing)
		return;
	replace(slot, socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0));
	check_ok(__real_connect(*slot, (struct sockaddr *)&name, size));
}

static void ring(void)
{
	me.out->armed = 0;
	if (me.commons)
		me.commons->bell.rung = UINT64_MAX;
}

static uint64_t word_at(uint64_t word, uint32_t position)
{
	return word >> 32 << 32 | (uint32_t)(word + position + 1);
}

static void publish(const void *bytes)
{
	struct weft_shm_cell *cell = &me.out->cells[me.cells % WEFT_SHM_CELLS];

	memcpy((void *)cell, bytes, sizeof(*cell));
	cell->word = word_at(cell->word, me.cells++);
}

static void fill_command(struct weft_shm_segment *segment, const struct step *step)
{
	struct weft_shm_command *command = &segment->commands[step->arg % WEFT_SHM_COMMANDS];
	struct weft_shm_buffers *buffers = step->verb == LEND ? &command->source : &command->target;
	struct command_fields fields;

	memcpy(&fields, step->bytes, sizeof(fields));
	command->claim ^= fields.claim;
	command->wanted = fields.wanted;
	buffers->count = fields.count;
	for (size_t i = 0; i < WEFT_SHM_IOV_MAX; i++) {
		buffers->at[i].address = fields.spans[i > 0][0];
		buffers->at[i].length = fields.spans[i > 0][1];
	}
	command->source_handle = command->target_handle = fields.handle;
	me.out->accesses_ended++;
}

static void poke(const struct step *step)
{
	void *maps[] = {me.out, me.in, me.commons ? &me.commons->bell : NULL};
	size_t which = step->arg % COUNT(maps);
	size_t size = which == 2 ? sizeof(me.commons->bell) : sizeof(*me.out),
	       at = step->tag % size;

	if (maps[which])
		memcpy((char *)maps[which] + at, step->payload,
		       weft_min(weft_min(step->size, sizeof(step->payload)), size - at));
}

static void consume(void)
{
	for (;; me.cells_read++) {
		struct weft_shm_cell *cell = &me.in->cells[me.cells_read % WEFT_SHM_CELLS];
		uint8_t kind = WEFT_SHM_WORD_KIND(cell->word);

		if (!WEFT_SHM_WORD_IS_AT(cell->word, me.cells_read))
			break;
		if (weft_shm_has_payload(kind))
			me.data_read += (uint32_t)weft_round_up(cell->length, 64);
	}
	me.in->consumed = (uint64_t)me.data_read << 32 | me.cells_read;
}

static void act(const struct step *step)
{
	int *slot = &me.sockets[step->arg % SOCKETS];

	if (step->verb == CALL)
		call(slot);
	else if (step->verb == ANSWER)
		replace(slot, accept(me.listener, NULL, NULL));
	else if (step->verb == PACKET)
		send_packet(*slot, step);
	else if (step->verb == HANG_UP)
		replace(slot, -1);
	else if (step->verb == CELL)
		publish(step->bytes);
	else if (step->verb == LEND)
		fill_command(me.out, step);
	else if (step->verb == POKE)
		poke(step);
	else if (step->verb == BORROW && me.in)
		fill_command(me.in, step);
	else if (step->verb == CONSUME && me.in)
		consume();
	else if (me.in) {
		me.in->returns[me.returns % WEFT_SHM_RETURNS] = word_at(step->tag, me.returns);
		me.returns++;
	}
	ring();
}

static void put(const struct weft_header *header, const void *payload)
{
	struct weft_shm_cell cell = cell_for(WEFT_SHM_INJECT, 0, *header);
	size_t size = weft_min(header->length, WEFT_SHM_WINDOW);

	if (size > WEFT_SHM_WINDOW - me.data)
		me.data = 0;
	memcpy(me.out->spill + me.data, payload, size);
	cell.place = me.data;
	me.data += (uint32_t)weft_round_up(size, 64);
	publish(&cell);
	ring();
}

static void close_all(void)
{
	forget_victim();
	munmap(me.out, sizeof(*me.out));
	for (int i = 0; i < SOCKETS; i++)
		replace(&me.sockets[i], -1);
	for (int i = 0; i < FILES; i++)
		replace(&me.files[i], -1);
	close(me.listener);
}

/* With its heap, and with its first gate open. */
static void join(void)
{
	STEP(CALL);
	add_packet(0, WEFT_SHM_HELLO, SEGMENT, NO_FILE);
	add_packet(0, WEFT_SHM_BELL, BELL, WAKE);
	add_packet(0, WEFT_SHM_HEAP, HEAP, NO_FILE);
	STEP(POKE, .size = 8, .tag = offsetof(struct weft_shm_segment, gates), .payload[4] = 1);
	expect(victim.arrivals);
}

static void announce(struct weft_header header)
{
	add_cell(WEFT_SHM_SAR, (uint8_t)header.token, header);
}

const struct wire shm_wire = {"shm", VERBS,     open_listener, act,     put,
			      hear,  close_all, join,          announce};
