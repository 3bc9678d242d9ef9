#include "path.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <malloc.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "team.h"

/* Large packets, so that the relay takes little of the CPU from what is measured. */
#define MTU 65000
#define DEVICE_QUEUE 4096
#define READS_PER_TURN 16
#define FLOWS_MAX 256
/* A flow's packets are dropped while it has this much waiting. */
#define FLOW_QUEUE_MAX ((size_t)64 << 20)
#define SECOND UINT64_C(1000000000)

struct packet {
	struct packet *next;
	uint64_t due;
	size_t size;
	char bytes[];
};

/* One direction of one connection. Its slot is free while no packet waits. */
struct flow {
	int to;
	uint32_t ports;
	uint64_t busy_until; /* When its last packet has passed the rate limit. */
	size_t queued;
	struct packet *first, *last;
};

struct relay {
	struct path_shape shape;
	int devices[2];
	struct flow flows[FLOWS_MAX];
	size_t flow_count;
};

static uint32_t ports_of(const char *packet, size_t size)
{
	struct iphdr ip;
	uint32_t ports = 0;

	memcpy(&ip, packet, sizeof(ip));
	if (ip.version == 4 && ip.protocol == IPPROTO_TCP && size >= ip.ihl * 4U + sizeof(ports))
		memcpy(&ports, packet + (size_t)ip.ihl * 4, sizeof(ports));
	return ports;
}

static struct flow *find_flow(struct relay *relay, int to, uint32_t ports)
{
	struct flow *idle = NULL;

	for (struct flow *flow = relay->flows; flow < relay->flows + relay->flow_count; flow++) {
		if (flow->to == to && flow->ports == ports)
			return flow;
		if (!flow->first)
			idle = flow;
	}
	if (!idle && relay->flow_count < FLOWS_MAX)
		idle = &relay->flows[relay->flow_count++];
	if (idle)
		*idle = (struct flow){.to = to, .ports = ports};
	return idle;
}

/* Returns false if it is to be dropped. */
static bool hold(struct relay *relay, int to, struct packet *packet)
{
	unsigned mbit = relay->shape.flow_mbit;
	struct flow *flow = find_flow(relay, to, mbit ? ports_of(packet->bytes, packet->size) : 0);
	uint64_t now = now_ns();

	if (!flow || flow->queued > FLOW_QUEUE_MAX)
		return false;
	if (flow->busy_until < now)
		flow->busy_until = now;
	flow->busy_until += mbit ? packet->size * 8000 / mbit : 0;
	packet->due = flow->busy_until + relay->shape.round_trip_us * UINT64_C(500);
	packet->next = NULL;
	*(flow->first ? &flow->last->next : &flow->first) = packet;
	flow->last = packet;
	flow->queued += packet->size;
	return true;
}

static bool take_packet(struct relay *relay, int side)
{
	struct packet *packet = malloc(sizeof(*packet) + MTU);
	ssize_t size = packet ? read(relay->devices[side], packet->bytes, MTU) : -1;

	if (size > 0)
		packet->size = (size_t)size;
	if (size <= 0 || !hold(relay, relay->devices[!side], packet))
		free(packet);
	return size > 0;
}

/* Returns when the next packet is due. */
static uint64_t deliver(struct relay *relay)
{
	uint64_t now = now_ns(), next = now + SECOND;

	for (struct flow *flow = relay->flows; flow < relay->flows + relay->flow_count; flow++) {
		struct packet *packet;

		while ((packet = flow->first) && packet->due <= now) {
			/* A packet that the device refuses is lost, as on a wire. */
			(void)!write(flow->to, packet->bytes, packet->size);
			flow->first = packet->next;
			flow->queued -= packet->size;
			free(packet);
		}
		if (packet && packet->due < next)
			next = packet->due;
	}
	return next;
}

static _Noreturn void run_relay(struct relay *relay)
{
	struct pollfd polls[2] = {{relay->devices[0], POLLIN}, {relay->devices[1], POLLIN}};

	prctl(PR_SET_TIMERSLACK, 1);
	/* Giving the packets' memory back after each burst would cost page faults. */
	mallopt(M_TRIM_THRESHOLD, (int)FLOW_QUEUE_MAX);
	for (;;) {
		uint64_t next = deliver(relay), now = now_ns(), wait = next > now ? next - now : 0;

		ppoll(polls, 2, &(struct timespec){(time_t)(wait / SECOND), (long)(wait % SECOND)},
		      NULL);
		for (int side = 0; side < 2; side++)
			for (int i = 0; polls[side].revents && i < READS_PER_TURN; i++)
				if (!take_packet(relay, side))
					break;
	}
}

static int set_address(int control, unsigned long request, const char *text)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text)};
	struct ifreq change = {.ifr_name = PATH_DEVICE};

	memcpy(&change.ifr_addr, &address, sizeof(address));
	return ioctl(control, request, &change);
}

/* In the relay, which ends after a failure and so need not close anything. Returns -1 then. */
static int open_device(const char *address)
{
	int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	int control = device < 0 ? -1 : socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

#define CHANGE(field, value)                                                                       \
	&(struct ifreq)                                                                            \
	{                                                                                          \
		.ifr_name = PATH_DEVICE, .field = (value)                                          \
	}
	if (control < 0 || ioctl(device, TUNSETIFF, CHANGE(ifr_flags, IFF_TUN | IFF_NO_PI)) ||
	    ioctl(control, SIOCSIFMTU, CHANGE(ifr_mtu, MTU)) ||
	    set_address(control, SIOCSIFADDR, address) ||
	    set_address(control, SIOCSIFNETMASK, "255.255.255.0") ||
	    ioctl(control, SIOCSIFFLAGS, CHANGE(ifr_flags, IFF_UP)))
		return -1;
	/* Refused in a user namespace, where the default has to do. */
	ioctl(control, SIOCSIFTXQLEN, CHANGE(ifr_qlen, DEVICE_QUEUE));
	close(control);
	return device;
}

/* Returns an errno, or 0. */
static int open_devices(struct relay *relay, pid_t far)
{
	char name[64];

	snprintf(name, sizeof(name), "/proc/%d/ns/net", far);
	int space = open(name, O_RDONLY | O_CLOEXEC);

	if (space < 0 || (relay->devices[0] = open_device(PATH_NEAR_ADDRESS)) < 0 ||
	    setns(space, CLONE_NEWNET) || (relay->devices[1] = open_device(PATH_FAR_ADDRESS)) < 0)
		return errno;
	close(space);
	return 0;
}

static _Noreturn void become_relay(pid_t parent, pid_t far, struct path_shape shape, int report)
{
	struct relay relay = {.shape = shape};

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
		_exit(1);
	int code = open_devices(&relay, far);

	if (write(report, &code, sizeof(code)) < 0 || code)
		_exit(1);
	run_relay(&relay);
}

pid_t path_start(pid_t far, struct path_shape shape)
{
	pid_t parent = getpid();
	int ends[2], code = ECHILD;

	if (pipe2(ends, O_CLOEXEC))
		return -errno;
	pid_t relay = fork();

	if (!relay)
		become_relay(parent, far, shape, ends[1]);
	close(ends[1]);
	if (relay < 0 || read(ends[0], &code, sizeof(code)) < 0)
		code = errno;
	close(ends[0]);
	if (code && relay > 0)
		path_stop(relay);
	return code ? -code : relay;
}

void path_stop(pid_t relay)
{
	kill(relay, SIGKILL);
	waitpid(relay, NULL, 0);
}
