#include "protocol.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int network_address(const char *folder, struct sockaddr_un *address)
{
	size_t room = sizeof(address->sun_path);

	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	if ((size_t)snprintf(address->sun_path, room, "%s/" SOCKET_NAME, folder) >= room)
		return -ENAMETOOLONG;
	return 0;
}

int network_connect(const char *folder)
{
	struct sockaddr_un address;
	int err = network_address(folder, &address), connection;

	if (err)
		return err;
	connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (connection < 0)
		return -errno;
	if (!TEMP_FAILURE_RETRY(connect(connection, (struct sockaddr *)&address, sizeof(address))))
		return connection;
	err = -errno;
	close(connection);
	return err;
}

int network_call(int connection, const struct request *request, const int *descriptors,
		 size_t count, struct reply *reply)
{
	struct iovec part = {(void *)request, sizeof(*request)};
	struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
	union descriptor_space space;

	if (count) {
		memset(&space, 0, sizeof(space));
		space.header.cmsg_len = CMSG_LEN(count * sizeof(int));
		space.header.cmsg_level = SOL_SOCKET;
		space.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&space.header), descriptors, count * sizeof(int));
		message.msg_control = &space;
		message.msg_controllen = CMSG_SPACE(count * sizeof(int));
	}
	if (TEMP_FAILURE_RETRY(sendmsg(connection, &message, MSG_NOSIGNAL)) < 0 ||
	    TEMP_FAILURE_RETRY(recv(connection, reply, sizeof(*reply), 0)) <= 0)
		return -EIO;
	return -reply->error;
}

void network_leave(int connection)
{
	char nothing;

	shutdown(connection, SHUT_WR);
	TEMP_FAILURE_RETRY(recv(connection, &nothing, 1, 0));
	close(connection);
}

int network_ask(const char *folder, const struct request *request, struct reply *reply)
{
	int connection = network_connect(folder), err;

	if (connection < 0)
		return connection;
	err = network_call(connection, request, NULL, 0, reply);
	close(connection);
	return err;
}

/* A link-local address made from a MAC address, as on hardware. */
void gid_of(uint16_t host, uint8_t device, uint8_t gid[GID_SIZE])
{
	static const uint8_t prefix[] = {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0xef, 0xa0, 0xff, 0xfe};

	memcpy(gid, prefix, sizeof(prefix));
	gid[13] = device;
	gid[14] = (uint8_t)(host >> 8);
	gid[15] = (uint8_t)host;
}

bool gid_parse(const uint8_t gid[GID_SIZE], uint16_t *host, uint8_t *device)
{
	uint8_t expected[GID_SIZE];

	*device = gid[13];
	*host = (uint16_t)(gid[14] << 8 | gid[15]);
	gid_of(*host, *device, expected);
	return *device < DEVICES_MAX && !memcmp(gid, expected, GID_SIZE);
}

size_t print_identifier(char text[IDENTIFIER_TEXT_MAX], const uint8_t *bytes, size_t size)
{
	size_t length = 0;

	for (size_t i = 0; i < size; i += 2)
		length += (size_t)sprintf(text + length, "%s%02x%02x", i ? ":" : "", bytes[i],
					  bytes[i + 1]);
	return length;
}
