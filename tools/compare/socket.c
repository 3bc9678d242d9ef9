#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "contender.h"

int connect_pair(struct team *team)
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	struct sockaddr *any = (struct sockaddr *)&address;
	socklen_t size = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (!team->rank && (bind(fd, any, size) || listen(fd, 1) || getsockname(fd, any, &size)))
		die("cannot listen: %s", strerror(errno));
	address.sin_port = (uint16_t)team_agree(team, address.sin_port);
	int connection = team->rank ? fd : accept(fd, NULL, NULL);

	if ((team->rank && connect(fd, any, size)) ||
	    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)))
		die("cannot connect: %s", strerror(errno));
	return connection;
}
