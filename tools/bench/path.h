/*
 * An emulated path between two network namespaces, for benchmarks and tests. A relay process
 * carries packets between two tun devices, delaying them and limiting the rate of each flow. It
 * needs no queueing discipline, so it works on kernels without netem.
 */
#ifndef BENCH_PATH_H
#define BENCH_PATH_H

#include <stdint.h>
#include <sys/types.h>

/* Each namespace gets a device of this name, with one of these addresses. */
#define PATH_DEVICE "wire"
#define PATH_NEAR_ADDRESS "10.7.0.1"
#define PATH_FAR_ADDRESS "10.7.0.2"

struct path_shape {
	unsigned round_trip_us;
	unsigned flow_mbit; /* For each direction of each TCP connection, in Mb/s; 0 is no limit. */
};

/*
 * Joins the caller's network namespace to that of the process @far. Both must be namespaces that
 * the program has made. Returns the pid of the relay, which dies with the caller, or -errno.
 */
pid_t path_start(pid_t far, struct path_shape shape);
void path_stop(pid_t relay);

#endif
