/* Ranks as hosts: each has a network namespace of its own. */
#ifndef TESTS_HOSTS_H
#define TESTS_HOSTS_H

#include "../../tools/bench/path.h"
#include "ranks.h"

/* Returns whether the commands succeeded. */
bool shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* @kind is a name in /proc/PID/ns. */
void join_namespace(pid_t pid, const char *kind);
/*
 * An ordinary user's ranks become root in one new user namespace. All of them must call this, or
 * make_host(), which does.
 */
void gain_right_to_make_hosts(struct rank *me);
/* Skips unless this rank may act as any user, which the root of such a namespace may not. */
void need_other_users(void);
/* The rank stays dumpable, and still ends with its parent. */
void become(uid_t user, gid_t group);

/* Moves the test, and so all the ranks that it starts, to one new host with loopback alone. */
void make_common_host(void);

/* These three are for before_open. A host starts with loopback alone. */
void make_host(struct rank *me);
/* A veth pair, "wire", joins ranks 0 and 1, as 10.7.0.1 and 2, and as fd07::1 and 2. */
void join_hosts(struct rank *me);
void two_hosts(struct rank *me);
/* As two_hosts(), with IPv4 alone, over a path with a round trip or a limit for each flow. */
void two_hosts_on_path(struct rank *me, struct path_shape shape);

/* What this process mounts from here on, no other sees. It follows make_host(). */
void make_mounts_private(void);

/* This host drops the incoming packets that the nftables expression matches. */
void drop_packets(const char *which);

#endif
