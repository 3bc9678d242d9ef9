/*
 * Running a row on weft, on the bare floor and on the rivals, in short interleaved rounds. A
 * virtual machine's cores move nearer and farther as it runs, so the cost of a cache line between
 * them is measured round every run, and a round in which it changed is dropped.
 */
#ifndef COMPARE_ROUNDS_H
#define COMPARE_ROUNDS_H

#include "team.h"

#define ROUNDS_MAX 1000

enum contender {
	WEFT,
	WEFT_BASE, /* weft on the case that the row is measured against. */
	FLOOR,
	BARE_TLS,
	UCX,
	UCX_TWO_COPIES,
	LIBFABRIC,
	WEFT_PROVIDER,
	MPI_WEFT,
	MPI_PROVIDER,
	MPI_SM,
	MPI_UCX,
	MPI_UCX_TWO_COPIES,
	PYTHON_WEFT,
	PYZMQ,
	PYZMQ_FREE,
	PYZMQ_COPY,
	PYZMQ_COPY_FREE,
	DASK_TCP,
	CONTENDERS
};

#define BIT(contender) (1U << (contender))
#define RIVALS (BIT(UCX) | BIT(LIBFABRIC))
#define SHM_RIVALS (RIVALS | BIT(UCX_TWO_COPIES))
#define MPI_RIVALS (BIT(MPI_SM) | BIT(MPI_UCX))
#define MPI_BULK_RIVALS (MPI_RIVALS | BIT(MPI_UCX_TWO_COPIES))
#define ZMQ_BULK_RIVALS (BIT(PYZMQ) | BIT(PYZMQ_FREE))
#define ZMQ_RIVALS (ZMQ_BULK_RIVALS | BIT(PYZMQ_COPY) | BIT(PYZMQ_COPY_FREE))

enum measure {
	LATENCY,
	RATE,
	BANDWIDTH
};

struct row {
	const char *title;
	const char *transport; /* "shm-refused" is shm with single copy switched off. */
	const char *pattern;
	size_t size; /* For the patterns of matching: how many are queued. */
	enum measure measure;
	unsigned against; /* A bit for each contender. */
	enum contender ours;
	const char *base_pattern;
	size_t base_size;
};

struct round {
	double line;
	double values[CONTENDERS];
};

/* Prints the version of each. */
void find_contenders(void);
const char *name_of(enum contender contender);
bool takes_part(enum contender contender, const struct row *row);

/* Returns how many rounds were kept, cheapest line first. */
size_t run_rounds_of(const struct row *row, size_t wanted, struct round *rounds, size_t *tries);

/* How many of them had the cores near. */
size_t count_near(const struct round *rounds, size_t count);

/* The median of a contender's figures; and a quantile of our figure over its, round by round. */
double figure(const struct round *rounds, size_t count, enum contender contender);
double ratio(const struct round *rounds, size_t count, enum contender ours, enum contender other,
	     double fraction);
/* The rival against which our median ratio is worst; or ours, if none takes part. */
enum contender best_rival(const struct row *row, const struct round *rounds, size_t count);

/* sweep.c: every power of two, as a table that gnuplot reads. */
void sweep(const char *transport, bool data_is_used, size_t rounds);

#endif
