/* How launchers and the preload library talk to the device process: a request, then its reply. */
#ifndef EFASIM_PROTOCOL_H
#define EFASIM_PROTOCOL_H

#include <sys/socket.h>
#include <sys/un.h>

#include "instance.h"
#include "settings.h"

/* The launcher sets these for the preload library. */
#define NETWORK_VARIABLE "EFASIM_NETWORK_FOLDER"
#define MEMLOCK_VARIABLE "EFASIM_INHERITED_MEMLOCK"

#define SOCKET_NAME "socket"
#define TREES_NAME "sysfs"
#define NODE_MAJOR 231
#define NODE_FIRST_MINOR 192
#define COMMAND_MAX 512
#define GID_SIZE 16
#define IDENTIFIER_TEXT_MAX (3 * GID_SIZE)

enum request_kind {
	REQUEST_JOIN,    /* from a launcher; the reply is the path of its sysfs tree */
	REQUEST_OPEN,    /* makes the connection a device context; carries enum open_descriptor */
	REQUEST_COMMAND, /* what libibverbs wrote; a new channel's carries the pipe's write end */
	REQUEST_FAULTS,
	REQUEST_CUT,
	REQUEST_HEALTH,
	REQUEST_COUNTS, /* the reply is a line of "name value" for each */
	REQUEST_DEVICE_COUNTS,
};

enum open_descriptor {
	OPEN_RINGS,  /* the file that libefa maps its queues and doorbells from */
	OPEN_MEMORY, /* the process's own memory, which stands in for DMA */
	OPEN_LOG,    /* its standard error, if it has one */
	DESCRIPTORS_MAX,
};

enum health {
	HEALTH_GOOD,
	HEALTH_SILENT,
	HEALTH_BROKEN,
};

#define CPU_LIST_MAX 128

struct machine {
	struct settings settings;
	uint32_t devices;
	uint32_t numa_node[DEVICES_MAX];
	char cpus[DEVICES_MAX][CPU_LIST_MAX]; /* of each device; with a layout, of each NUMA node */
};

/* What a registration is of. A GPU's comes with a file, whose position is the memory's start. */
enum memory {
	MEMORY_HOST,
	MEMORY_DMABUF,
	MEMORY_PEER,
};

struct command_request {
	enum memory memory;
	uint64_t memlock_limit;
	int32_t descriptor; /* the caller's number for one that the command makes */
	uint32_t size;
	uint8_t bytes[COMMAND_MAX];
};

struct request {
	enum request_kind kind;
	union {
		struct machine join;
		struct {
			uint32_t device;
			struct settings settings;
		} open;
		struct command_request command;
		struct faults faults;
		struct {
			uint16_t host;
			bool is_cut;
		} cut;
		struct {
			uint16_t host;
			uint8_t index;
			enum health health;
		} device;
	};
};

struct reply {
	int32_t error;
	uint32_t size;
	uint64_t address;  /* where a command's caller wants the bytes */
	uint64_t duration; /* for which a command keeps its caller, in nanoseconds */
	char bytes[8192];
};

union descriptor_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(DESCRIPTORS_MAX * sizeof(int))];
};

/* These return a negative errno on failure. */
int network_address(const char *folder, struct sockaddr_un *address);
int network_connect(const char *folder);
int network_call(int connection, const struct request *request, const int *descriptors,
		 size_t count, struct reply *reply);
/* Closes the connection, once the device has let go of all that belonged to it. */
void network_leave(int connection);
/* Over a connection of its own. */
int network_ask(const char *folder, const struct request *request, struct reply *reply);

void gid_of(uint16_t host, uint8_t device, uint8_t gid[GID_SIZE]);
bool gid_parse(const uint8_t gid[GID_SIZE], uint16_t *host, uint8_t *device);
/* A GID or a GUID, as sysfs prints it. Returns the length. */
size_t print_identifier(char text[IDENTIFIER_TEXT_MAX], const uint8_t *bytes, size_t size);

#endif
