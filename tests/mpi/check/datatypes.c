/* Random datatypes, with MPI_Pack() and MPI_Unpack() as the reference. */
#include <stddef.h>
#include <sys/resource.h>

#include "check.h"

static unsigned seed = 1;

/* The same on every rank. */
static int below(int limit)
{
	seed = seed * 1664525 + 1013904223;
	return (int)(seed >> 8) % limit;
}

/* Some layout of @count copies of @element, none of which overlap. */
static MPI_Datatype random_layout(MPI_Datatype element, int count)
{
	int block = count % 3 ? 1 : 3, lengths[8], places[8];
	MPI_Datatype type, inner;
	MPI_Aint lower, extent;

	MPI_Type_get_extent(element, &lower, &extent);
	switch (below(5)) {
	case 0:
		MPI_Type_contiguous(count, element, &type);
		break;
	case 1:
		MPI_Type_vector(count / block, block, block + 1 + below(3), element, &type);
		break;
	case 2:
		MPI_Type_create_resized(element, 0, extent + 16, &inner);
		MPI_Type_contiguous(count, inner, &type);
		MPI_Type_free(&inner);
		break;
	case 3:
		/* Last first. */
		for (int i = 0, rest = count; i < COUNT(lengths); rest -= lengths[i++]) {
			lengths[i] = i == COUNT(lengths) - 1 ? rest : below(rest / 2 + 1);
			places[i] = 2 * (rest - lengths[i]) + COUNT(lengths) - i;
		}
		MPI_Type_indexed(COUNT(lengths), lengths, places, element, &type);
		break;
	default:
		MPI_Type_vector(block, 1, 2, element, &inner);
		MPI_Type_vector(count / block, 1, 2, inner, &type);
		MPI_Type_free(&inner);
	}
	MPI_Type_commit(&type);
	return type;
}

static int span_of(MPI_Datatype type)
{
	MPI_Aint lower, extent;

	MPI_Type_get_true_extent(type, &lower, &extent);
	return (int)(lower + extent);
}

/* What a blank buffer holds once it has received from the rank @source. */
static char *expected_from(int source, MPI_Datatype theirs, MPI_Datatype ours)
{
	char *out = patterned(span_of(theirs), 1 + source), *wanted = patterned(span_of(ours), 0);
	int size, position = 0;

	MPI_Pack_size(1, theirs, WORLD, &size);
	char *packed = patterned(size, 0);

	MPI_Pack(out, 1, theirs, packed, size, &position, WORLD);
	MPI_Unpack(packed, size, &(int){0}, wanted, 1, ours, WORLD);
	free(out);
	free(packed);
	return wanted;
}

static void pass_random(MPI_Datatype element, int count)
{
	MPI_Datatype sent = random_layout(element, count), received = random_layout(element, count);
	bool to_self = !below(5), expected = below(2);
	int source = to_self ? rank : left, span = span_of(received);
	char *out = patterned(span_of(sent), 1 + rank), *in = patterned(span, 0);
	char *wanted = expected_from(source, sent, received);
	MPI_Request requests[2];
	MPI_Status statuses[2];

	for (int step = 0; step < 2; step++) {
		if (step == expected)
			MPI_Isend(out, 1, sent, to_self ? rank : right, 0, WORLD, &requests[0]);
		else
			MPI_Irecv(in, 1, received, source, 0, WORLD, &requests[1]);
		if (!step)
			MPI_Barrier(WORLD);
	}
	MPI_Type_free(&sent);
	MPI_Type_free(&received);
	MPI_Waitall(2, requests, statuses);
	check(!memcmp(in, wanted, (size_t)span));
	free(out);
	free(in);
	free(wanted);
}

static long peak_memory(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_maxrss * 1024;
}

/* It is the largest thing that this program does, so a copy of it would raise the peak. */
static void pass_huge(void)
{
	enum {
		BLOCK = 1000,
		BLOCKS = 50000,
		SPAN = BLOCKS * (BLOCK + 8)
	};
	char *out = patterned(SPAN, 1 + rank), *in = patterned(SPAN, 0);
	long before = peak_memory();
	MPI_Datatype type;

	MPI_Type_vector(BLOCKS, BLOCK, BLOCK + 8, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	MPI_Sendrecv(out, 1, type, right, 1, in, 1, type, left, 1, WORLD, MPI_STATUS_IGNORE);
	check(peak_memory() - before < SPAN / 4 && has_pattern(in, BLOCK, 1 + left));
	MPI_Type_free(&type);
	free(out);
	free(in);
}

/* Each element is an access of its own. */
static void put_strided(void)
{
	enum {
		ELEMENTS = 400000
	};
	int size = 2 * ELEMENTS * (int)sizeof(int);
	int *out = patterned(size, 1), *in = patterned(size, 0);
	MPI_Datatype evens;
	MPI_Win window;

	MPI_Type_vector(ELEMENTS, 1, 2, MPI_INT, &evens);
	MPI_Type_commit(&evens);
	MPI_Win_create(in, size, 1, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_fence(0, window);
	long before = peak_memory();

	if (!rank)
		MPI_Put(out, ELEMENTS, MPI_INT, 1, 0, 1, evens, window);
	MPI_Win_fence(0, window);
	check(peak_memory() - before < 100L * ELEMENTS);
	for (int i = 0; rank == 1 && i < ELEMENTS; i++)
		check(in[2 * i] == out[i]);
	MPI_Win_free(&window);
	MPI_Type_free(&evens);
	free(out);
	free(in);
}

/* Pieces end inside elements of 32 bytes. Open MPI need not copy their padding. */
static void pass_wide(void)
{
	enum {
		ELEMENTS = 30000
	};
	struct wide {
		int index;
		long double parts[2];
	} *out = calloc(ELEMENTS, sizeof(*out)), *in = calloc(ELEMENTS, sizeof(*in));
	MPI_Datatype type;

	for (int i = 0; i < ELEMENTS; i++)
		out[i] = (struct wide){i, {i / 3.0L, -i / 7.0L}};
	MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(struct wide, parts)},
			       (MPI_Datatype[]){MPI_INT, MPI_C_LONG_DOUBLE_COMPLEX}, &type);
	MPI_Type_commit(&type);
	MPI_Sendrecv(out, ELEMENTS, type, right, 0, in, ELEMENTS, type, left, 0, WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < ELEMENTS; i++)
		check(in[i].index == i && in[i].parts[0] == out[i].parts[0] &&
		      in[i].parts[1] == out[i].parts[1]);
	MPI_Type_free(&type);
	free(out);
	free(in);
}

static void truncate_strided(int count)
{
	int *out = calloc(2 * (size_t)count, sizeof(int)),
	    *in = calloc(2 * (size_t)count, sizeof(int));
	MPI_Comm comm = returning_errors(WORLD);
	MPI_Request request;
	MPI_Datatype evens;

	for (int i = 0; i < 2 * count; i++)
		out[i] = 1 + i;
	MPI_Type_vector(count / 2, 1, 2, MPI_INT, &evens);
	MPI_Type_commit(&evens);
	MPI_Isend(out, 2, evens, right, 0, comm, &request);
	check(class_of(MPI_Recv(in, 1, evens, left, 0, comm, MPI_STATUS_IGNORE)) ==
	      MPI_ERR_TRUNCATE);
	check(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
	for (int i = 0; i < 2 * count; i++)
		check(in[i] == (i % 2 || i >= count ? 0 : 1 + i));
	MPI_Type_free(&evens);
	MPI_Comm_free(&comm);
	free(out);
	free(in);
}

void check_datatypes(void)
{
	/* Pieces of a message end inside the elements of those whose sizes are odd. */
	MPI_Datatype elements[] = {MPI_CHAR,       MPI_DOUBLE,    MPI_C_DOUBLE_COMPLEX,
				   MPI_DOUBLE_INT, MPI_SHORT_INT, MPI_DATATYPE_NULL};
	MPI_Datatype *mixed = &elements[COUNT(elements) - 1];

	put_strided();
	pass_wide();
	MPI_Type_create_struct(3, (int[]){1, 2, 1}, (MPI_Aint[]){0, 8, 32},
			       (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_INT}, mixed);
	for (int round = 0; round < 150; round++) {
		MPI_Datatype element = elements[below(COUNT(elements))];

		pass_random(element, 1 + below(2 << below(17)));
	}
	MPI_Type_free(mixed);
	truncate_strided(10);
	truncate_strided(200000);
	pass_huge();
}
